"""An environment of the verifiers library. It runs in workers, and this process never imports it."""

import importlib.util
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rewardlab.chat.calls import TEXT
from rewardlab.chat.schemas.parts import only
from rewardlab.chat.tool_actions import calls_schema, reply_tool_beside
from rewardlab.envs.adapters.options import Condition, TextOptions, typed
from rewardlab.envs.adapters.verifiers.env import VerifiersFactory
from rewardlab.envs.adapters.verifiers.proof import RUBRIC, prove_rubric
from rewardlab.envs.adapters.verifiers.world import World, WorldInfo
from rewardlab.envs.contract import Adaptation, Env, EnvSpec
from rewardlab.envs.probing import probe_seeds
from rewardlab.envs.tasks.column_finding import Hints
from rewardlab.envs.tasks.remarks import task_cautions, too_few
from rewardlab.envs.tasks.spec import LONG_REPLY_TOKENS, ranking_caution
from rewardlab.envs.tasks.split_rule import SplitVersion
from rewardlab.envs.tasks.splitting import Reading, Rows, split_tasks
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import unknown
from rewardlab.tables.rows import Row
from rewardlab.user_code.importing import split_name
from rewardlab.user_code.pool import AWAITED_AT_ONCE
from rewardlab.user_code.sending import pool_for

if importlib.util.find_spec("verifiers") is None:
    raise ModuleNotFoundError("verifiers")


class VerifiersOptions(TextOptions):
    max_tokens: int = Field(default=LONG_REPLY_TOKENS, ge=1)
    success: str | None = None
    split_version: Annotated[SplitVersion, BeforeValidator(typed)] = 2
    rewards_version: int = Field(default=2, ge=1, le=2)  # in 1, evaluations counted the terms that rank a group


def _rows(name: str, rows: list[Row] | None) -> Rows | None:
    return None if rows is None else Rows(name, lambda: ((f"row {at}", row) for at, row in enumerate(rows, start=1)))


def _split(name: str, world: WorldInfo, version: SplitVersion) -> TaskSet:
    """Split the rows, by their questions where possible, since a prompt holds the system prompt too."""
    have_questions = all(row.get("question") for rows in (world.training, world.final) for row in rows or ())
    is_one_turn = world.max_turns == 1
    reading = Reading(
        Hints(prompt="prompt", is_whole=True),
        split_on="question" if have_questions and is_one_turn and version > 1 else None,
        split_version=version,
        readable=None,
        distinguishing=frozenset() if is_one_turn else None,
    )
    training, final = _rows(name, world.training), _rows(name, world.final)
    if training is None:
        return split_tasks(final, None, reading)
    tasks = split_tasks(training, final, reading)
    # Many give the same rows for both.
    return tasks if tasks.info.is_split else split_tasks(training, None, reading)


def factory(name: str, given: Mapping[str, Any]) -> Callable[[], Env]:
    options, arguments = VerifiersOptions.split(given)
    pool = pool_for(World, (name, arguments, tuple(VerifiersOptions.model_fields)), [name], f"the environment {name}")
    world: WorldInfo = pool.ask("describe")
    tasks, tools = _split(name, world, options.split_version), world.tools
    adaptation = Adaptation(
        tools,
        reply_tool_beside(tools) if tools else None,
        costly_rewards=(RUBRIC,),
        is_agent=world.is_agent,
        runs_in_workers=True,
        untrainable=too_few(tasks.info),
        cautions=tuple(task_cautions(tasks.info)),
    )
    success = Condition.parse(options.success or f"reward>={world.pass_threshold}")
    if world.terms is not None and success.path not in (terms := ["reward", *dict.fromkeys(world.terms)]):
        raise unknown("reward", success.path, terms)
    draft = EnvSpec(
        id=re.sub(r"[^\w-]+", "-", f"verifiers-{Path(split_name(name)[0]).stem}-{tasks.info.digest[:8]}"),
        instructions=options.instructions or "",
        action_schema=calls_schema(adaptation) if tools else only(TEXT, {"type": "string"}),
        fallback_action={"tool_name": adaptation.reply_tool, "arguments": {TEXT: ""}} if tools else {TEXT: ""},
        max_turns=world.max_turns,
        threads=AWAITED_AT_ONCE,
        text_field=None if tools else TEXT,
        max_text_tokens=options.max_tokens,
        adaptation=adaptation,
    )
    untried = VerifiersFactory(pool, tasks, success, draft)
    if "proof" not in pool.notes:
        pool.notes["proof"] = probe_seeds(untried).repeats, *prove_rubric(untried, takes_groups=world.has_group_rewards)
    repeats, trials, ranking = pool.notes["proof"]
    adaptation = replace(adaptation, is_noisy=not repeats, trials=trials)
    if ranking and options.rewards_version > 1:
        caution = ranking_caution(ranking, are_all=set(ranking) >= set(world.terms or ()) or "reward" in ranking)
        adaptation = replace(adaptation, ranking_rewards=ranking, cautions=(*adaptation.cautions, caution))
    return replace(untried, spec=replace(draft, adaptation=adaptation))
