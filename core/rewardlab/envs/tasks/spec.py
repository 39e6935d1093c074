"""What is the same in every episode of a set of tasks: its actions, its limits, and what is said of it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rewardlab.chat.calls import TEXT
from rewardlab.chat.schemas.parts import only
from rewardlab.chat.schemas.room import schema_guide, with_room
from rewardlab.chat.tool_actions import calls_schema, reply_tool_beside
from rewardlab.envs.adapters.options import listed, typed
from rewardlab.envs.contract import Adaptation, EnvSpec, Schema, Tool
from rewardlab.envs.tasks.env import TaskSetup, give_answer
from rewardlab.envs.tasks.proof import Proof
from rewardlab.envs.tasks.remarks import task_cautions, task_remarks, too_few
from rewardlab.envs.tasks.reply_schema import example_replies
from rewardlab.envs.tasks.task_code import CodeInfo
from rewardlab.envs.tasks.task_options import TaskOptions
from rewardlab.labels import option
from rewardlab.rewards.graders import Exact
from rewardlab.rewards.reward import Reward
from rewardlab.rewards.user_function import UserFunction
from rewardlab.user_code.pool import AWAITED_AT_ONCE

SHORT_REPLY_TOKENS, LONG_REPLY_TOKENS = 32, 256


def _listed_replies(setup: TaskSetup, options: TaskOptions, is_exact: bool) -> tuple[str, ...]:
    if isinstance(options.choices, str):
        given = typed(options.choices)
        return tuple(dict.fromkeys(map(str, given if isinstance(given, list) else listed(options.choices))))
    return setup.info.few_answers if setup.info and is_exact and options.choices else ()


def _cautions(
    rewards: Sequence[Reward], proofs: Sequence[Proof], ranking: Sequence[str], trained: int
) -> Iterator[str]:
    for reward, proof in zip(rewards, proofs, strict=False):
        yield from proof.cautions
        if not proof.repeats:
            yield f"{reward.name} gives one reply different rewards, so verify cannot confirm them."
    if ranking:
        yield ranking_caution(ranking, are_all=len(ranking) == trained)


def ranking_caution(terms: Sequence[str], *, are_all: bool) -> str:
    nothing = " With no other reward, there is nothing to judge by." if are_all else ""
    return (
        f"{' and '.join(terms)} ranks the replies of a group, and says nothing about one reply. It counts in "
        f"training, and the verdict leaves it out.{nothing}"
    )


def _all_tools(code: CodeInfo) -> tuple[Tool, ...]:
    """Merge the tools of all kinds of environment. Where two share a name, the worker alone checks the arguments."""
    tools: dict[str, Tool] = {}
    for tool in itertools.chain(*code.tools.values()):
        if tools.setdefault(tool.name, tool).parameters != tool.parameters:
            tools[tool.name] = replace(tool, parameters={"type": "object", "properties": {}, "required": []})
    return tuple(tools.values())


def task_spec(
    setup: TaskSetup,
    options: TaskOptions,
    schema: Schema | None,
    proofs: Sequence[Proof],
    *,
    has_expert: bool,
    is_exact: bool = False,
) -> EnvSpec:
    """Build the spec of a set of tasks.

    `proofs` are those of the rewards, and then of the holdout rewards. `is_exact` says that the only reward is `exact`,
    for a setup that has no rewards loaded.
    """
    info, tools, agent = setup.info, _all_tools(setup.code), setup.agent
    trained, rewards = setup.grading.rewards, [*setup.grading.rewards, *setup.grading.holdout]
    is_exact |= len(trained) == 1 and isinstance(trained[0], Exact) and not (setup.code.tools or agent)
    replies = () if schema else _listed_replies(setup, options, is_exact)
    remarks = list(task_remarks(info)) if info else []
    if replies:
        remarks.append(
            f"A local model is constrained to {len(replies)} replies: {', '.join(replies)[:200]}. "
            f"To free it, add {option('choices=no')}."
        )
    ranking = tuple(reward.name for reward in trained if reward.ranks and options.rewards_version > 1)
    repeats = options.seeded or all(each.repeats for each in proofs)
    functions = [each.info for each in rewards if isinstance(each, UserFunction)]
    longest_answer = info.longest_answer if info else 0
    costly = [each.name for each in trained if each.is_costly]
    if agent:
        costly.append(agent.name)
    adaptation = Adaptation(
        tools,
        reply_tool_beside(tools) if tools else None,
        replies,
        reply_schema=with_room(schema, longest_answer) if schema else None,
        trials=tuple(trial for proof in proofs for trial in proof.trials),
        costly_rewards=tuple(costly),
        ranking_rewards=ranking,
        is_noisy=options.seeded is False or any(each.may_vary for each in rewards) or not repeats,
        is_agent=bool(agent),
        runs_in_workers=True,
        reads_token_ids=any(each.reads_token_ids for each in functions),
        reads_log_history=any(each.reads_log_history for each in functions),
        untrainable=too_few(info) if info else None,
        cautions=(*(task_cautions(info) if info else ()), *_cautions(rewards, proofs, ranking, len(trained))),
        remarks=tuple(remarks),
    )
    usual_tokens = LONG_REPLY_TOKENS
    if info and (is_exact or (schema and longest_answer)):
        usual_tokens = max(SHORT_REPLY_TOKENS, longest_answer if schema else longest_answer // 2)
    name = Path(info.name).name.partition(".")[0].replace("python:tasks", "python") if info else setup.code.class_name
    text = only(TEXT, {"type": "string", "examples": example_replies(schema) if schema else list(replies)})
    return EnvSpec(
        id=re.sub(r"[^\w-]+", "-", f"tasks-{name}") + (f"-{info.digest[:8]}" if info else ""),
        instructions="\n".join(filter(None, [options.instructions, schema_guide(schema) if schema else ""])),
        action_schema=calls_schema(adaptation) if tools else text,
        fallback_action={"tool_name": adaptation.reply_tool, "arguments": {TEXT: ""}} if tools else {TEXT: ""},
        max_turns=options.max_turns if tools or agent else 1,
        is_final=lambda action: action.get("tool_name") == adaptation.reply_tool,
        needs_history=bool(tools or agent),
        expert=give_answer if has_expert else None,
        seeded=bool(info) or options.seeded is not False,  # a row is the same task, whatever its reward does
        replay_tolerance=sum(abs(setup.grading.weights.get(each.name, 1)) * each.tolerance for each in rewards) or 1e-6,
        threads=AWAITED_AT_ONCE if setup.code.tools or agent else 1,
        text_field=None if tools else TEXT,
        max_text_tokens=options.max_tokens or usual_tokens,
        adaptation=adaptation,
    )
