"""From `--tasks`, `--reward`, `--tools`, `--schema` and their options to an environment."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardlab import seeds
from rewardlab.chat.schemas.plain import plain
from rewardlab.config import RunConfig, TaskConfig
from rewardlab.envs.adapters.options import Condition, prefixed, typed
from rewardlab.envs.contract import EnvSpec, Schema
from rewardlab.envs.tasks.agent_code import Agent, load_agent
from rewardlab.envs.tasks.agent_env import AgentEnv, try_agent
from rewardlab.envs.tasks.column_finding import Hints
from rewardlab.envs.tasks.env import TaskEnv, TaskSetup, with_tools
from rewardlab.envs.tasks.proof import Proof, Sample, prove_built_in, prove_function, require_gradable
from rewardlab.envs.tasks.reply_schema import load_schema
from rewardlab.envs.tasks.spec import task_spec
from rewardlab.envs.tasks.splitting import Reading
from rewardlab.envs.tasks.task_code import KIND, CodeInfo, TaskCode
from rewardlab.envs.tasks.task_options import TaskOptions, read_tasks
from rewardlab.envs.tasks.task_set import Task, TaskSet
from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.files import compact_json
from rewardlab.labels import flag
from rewardlab.rewards.column_use import ColumnUse
from rewardlab.rewards.functions import ANSWER_PARAMETERS
from rewardlab.rewards.graders import Exact, Fields
from rewardlab.rewards.grading import Grading
from rewardlab.rewards.registry import BUILT_IN, built_in_reward, is_built_in_reward
from rewardlab.rewards.reward import Reward
from rewardlab.rewards.reward_model import RewardModel
from rewardlab.rewards.user_function import UserFunction
from rewardlab.user_code.importing import split_name
from rewardlab.user_code.pool import Pool
from rewardlab.user_code.sending import pool_for

SAMPLED_ROWS = 20


@dataclass(frozen=True)
class TaskFactory:
    setup: TaskSetup
    spec: EnvSpec
    used_columns: frozenset[str]  # by the rewards and tools
    schema: Schema | None = None

    @property
    def tasks(self) -> TaskSet | None:
        return self.setup.tasks

    def __call__(self) -> TaskEnv:
        return (AgentEnv if self.setup.agent else TaskEnv)(self.setup, self.spec)

    def settled(self, config: TaskConfig) -> dict[str, Any]:
        """Give the settings with the schema and the rubric themselves, so that a run needs their files no more."""
        rewards = (*self.setup.grading.rewards, *self.setup.grading.holdout)
        options = {name: value for reward in rewards for name, value in reward.settled.items()}
        return {"schema": self.schema and compact_json(self.schema), "options": config.options | options}


def _load_code(source: TaskConfig, options: TaskOptions) -> tuple[Pool | None, CodeInfo]:
    names = [name for name in dict.fromkeys([*source.reward, *source.holdout_reward]) if not is_built_in_reward(name)]
    for name in names:
        if split_name(name)[1] is None and not name.endswith(".py"):
            with for_setting("reward" if name in source.reward else "holdout_reward"):
                raise unknown("reward", name, [*BUILT_IN, "hf:MODEL", "file.py:function"])
    if not (code := [*names, *filter(None, [source.tools])]):
        return None, CodeInfo({}, {})
    with for_setting("reward" if names else "tools"):
        pool = pool_for(TaskCode, (tuple(names), source.tools), code, " and ".join(code))
        pool.most_workers = options.workers
        if "info" not in pool.notes:
            pool.notes["info"] = pool.ask("describe")
    return pool, pool.notes["info"]


def _load_rewards(
    names: Sequence[str], options: TaskOptions, schema: Schema | None, pool: Pool | None, code: CodeInfo
) -> list[Reward]:
    """Load the rewards that are named, and make their names unique."""
    rewards: list[Reward] = []
    for name in dict.fromkeys(names):
        if is_built_in_reward(name):
            rewards.append(built_in_reward(name, options, schema))
        elif pool:
            rewards += (UserFunction(pool, each, each.name, options.completions) for each in code.functions[name])
    for at, reward in enumerate(rewards):
        while any(reward.name == earlier.name for earlier in rewards[:at]):
            reward.name += "_"
    return rewards


def _load_grading(
    source: TaskConfig, options: TaskOptions, schema: Schema | None, pool: Pool | None, code: CodeInfo
) -> Grading:
    with for_setting("reward"):
        if not (rewards := _load_rewards([*source.reward, ""], options, schema, pool, code)) and not source.agent:
            raise RewardLabError(f"Tasks need a reward. Add {flag('reward', 'exact')}, or number, math or a function.")
    with for_setting("holdout_reward"):
        holdout = _load_rewards(source.holdout_reward, options, schema, pool, code)
        trained_on = {_identity(each) for each in rewards}
        if both := next((each for each in holdout if _identity(each) in trained_on), None):
            raise RewardLabError(f"{both.name} is trained on, so it cannot be a holdout reward too. Name another.")
    return Grading(rewards, {}, options.rewards_version, holdout)


def _identity(reward: Reward) -> object:
    if isinstance(reward, UserFunction):
        return reward.info.origin
    return type(reward), reward.model if isinstance(reward, RewardModel) else None


def _load_agent(source: TaskConfig) -> Agent | None:
    if not source.agent:
        return None
    with for_setting("agent"):
        if source.tools or getattr(source, "mode", "turns") != "turns":
            raise RewardLabError("An agent brings its own tools and turns, so leave out tools and the mode plan.")
        if not (source.tasks or source.eval_tasks):
            raise RewardLabError(f"An agent needs tasks to work on. Give them with {flag('tasks')}.", setting="tasks")
        return load_agent(source.agent)


def _reading(
    options: TaskOptions, rewards: Sequence[Reward], code: CodeInfo, agent: Agent | None, use: ColumnUse
) -> Reading:
    needs_answer = any(reward.needs_answer for reward in rewards)
    schemas = (plain(each.schema) for each in rewards if isinstance(each, Fields) and each.schema)
    hints = replace(
        Hints.from_options(vars(options)),
        needs_answer=needs_answer,
        read_by_code=use.used,
        has_own_tools=bool(code.tools or agent),
        given_to_agent=agent.use.used if agent else frozenset(),
        fields=tuple(name for schema in schemas for name in schema.get("properties", ())),
    )
    distinguishing = None if code.class_name and options.split_version == 1 else code.class_use.readable
    by_functions = {name for each in rewards if isinstance(each, UserFunction) for name in each.info.use.used}
    reads_answer = needs_answer or not by_functions.isdisjoint([*ANSWER_PARAMETERS, options.answer])
    return Reading(
        hints,
        split_on=options.split_on,
        split_version=options.split_version,
        readable=use.readable,
        distinguishing=distinguishing,
        slices=options.slice,
        votes=reads_answer,
    )


def task_factory(source: TaskConfig, stored: TaskSet | None = None) -> TaskFactory:
    """Load the tasks, rewards, tools and agent, and try them before any model loads.

    `stored` is a run's own copy of its tasks, on which the built-in rewards have been proved already.
    """
    with for_setting("options"):
        options = TaskOptions.of(source)
    with for_setting("schema"):
        schema = load_schema(source.schema) if source.schema else None
        if schema and source.tools:
            raise RewardLabError("A schema constrains every reply, so it cannot go with tools.")
    pool, code = _load_code(source, options)
    grading = _load_grading(source, options, schema, pool, code)
    agent = _load_agent(source)
    rewards = [*grading.rewards, *grading.holdout]
    use = code.class_use | (agent.use if agent else ColumnUse())
    for reward in rewards:
        use |= reward.info.use if isinstance(reward, UserFunction) else ColumnUse(reward.columns)
    tasks = stored
    if (source.tasks or source.eval_tasks) and not stored:
        tasks = read_tasks(source, _reading(options, rewards, code, agent, use))
    elif not (stored or (code.class_name and None in code.tools)):
        raise RewardLabError(
            f"Rewards and tools need prompts to go with. Give them with {flag('tasks')}.", setting="tasks"
        )
    for reward in rewards:
        if isinstance(reward, Exact) and tasks:
            reward.case_matters = tasks.info.case_matters
    columns = (tasks.file_columns or tasks.info.used_columns or ()) if tasks else ()
    named = use.used.intersection(columns) if options.rewards_version > 1 else frozenset()
    setup = TaskSetup(tasks, grading, pool, code, options.max_characters, getattr(source, "steps", 1), named)
    setup = replace(setup, agent=agent, is_for_a_verdict=isinstance(source, RunConfig))
    with for_setting("tools"):
        _require_known_kinds(setup, is_stored=stored is not None)
    with for_setting("reward"), _samples(setup, task_spec(setup, options, schema, [], has_expert=False)) as samples:
        proofs = [_prove(reward, setup, samples, use.used, is_stored=stored is not None) for reward in rewards]
    with for_setting("options"):
        setup = _with_terms(setup, source.options, options)
    spec = task_spec(setup, options, schema, proofs, has_expert=any(each.own for each in samples) and not agent)
    with for_setting("agent"):
        if agent and tasks and (caution := try_agent(setup, spec, _some_tasks(tasks))):
            spec = replace(spec, adaptation=replace(spec.adaptation, cautions=(caution, *spec.adaptation.cautions)))
    return TaskFactory(_with_kinds(setup, spec), spec, use.used.union(*(each.also_reads for each in proofs)), schema)


def ungraded_factory(source: TaskConfig, stored: TaskSet, *, with_code: bool) -> TaskFactory:
    """Give a run's prompts and constraint without its rewards. Its tools or its agent are loaded only `with_code`."""
    options = TaskOptions.of(source)
    schema = load_schema(source.schema) if source.schema else None
    needed = source.model_copy(update={"reward": (), "holdout_reward": ()})
    pool, code = _load_code(needed, options) if with_code else (None, CodeInfo({}, {}))
    agent = _load_agent(source) if with_code else None
    setup = TaskSetup(stored, Grading([], {}), pool, code, options.max_characters, steps=1, agent=agent)
    is_exact = {name.strip().lower() for name in source.reward} == {"exact"} and not (source.tools or source.agent)
    spec = task_spec(setup, options, schema, [], has_expert=False, is_exact=is_exact)
    return TaskFactory(_with_kinds(setup, spec), spec, frozenset(), schema)


def _with_kinds(setup: TaskSetup, spec: EnvSpec) -> TaskSetup:
    return replace(setup, specs={kind: with_tools(spec, tools) for kind, tools in setup.code.tools.items() if kind})


def _some_tasks(tasks: TaskSet) -> list[Task]:
    """Give a few tasks to try code on. They are not final ones, if the set is split."""
    return list(itertools.islice(tasks.tasks("checkpoint" if tasks.info.is_split else "final"), SAMPLED_ROWS))


def _require_known_kinds(setup: TaskSetup, *, is_stored: bool) -> None:
    if setup.tasks and not is_stored and setup.code.tools.keys() - {None}:
        for task in setup.tasks.in_order():
            if (kind := task.row.get(KIND)) not in list(setup.code.tools):
                raise RewardLabError(f"{task.place}, column {KIND}: {unknown(KIND, kind, map(str, setup.code.tools))}")


@contextlib.contextmanager
def _samples(setup: TaskSetup, spec: EnvSpec) -> Iterator[list[Sample]]:
    """Give tasks to try the rewards on. The first are begun: a function may read their tools."""
    tasks: Sequence[Task | None] = _some_tasks(setup.tasks) if setup.tasks else [None]
    samples = []
    with contextlib.ExitStack() as closing:
        for number, task in enumerate(tasks):
            posed = setup.posed(task)
            if number < Reward.rows_to_try:
                env = closing.enter_context(contextlib.closing(TaskEnv(setup, spec)))
                try:
                    prompt = env.begin(task, seeds.CHECKPOINT[number]).text
                except RuntimeError as error:
                    raise RewardLabError(f"The tools' class cannot begin a task: {error}.", setting="tools") from error
                if not prompt.strip():
                    raise RewardLabError("With no file of tasks, the tools' reset must return the prompt.")
                posed = env.reward_input()
            samples.append(Sample((task and task.place) or f"task {number + 1}", posed, setup.own_reply(posed)))
        yield samples


def _prove(
    reward: Reward, setup: TaskSetup, samples: Sequence[Sample], used: frozenset[str], *, is_stored: bool
) -> Proof:
    tasks = setup.tasks
    if not isinstance(reward, UserFunction):
        if is_stored:
            return Proof()
        if tasks is None and (reward.tells_right or reward.columns):
            raise RewardLabError(f"The reward {reward.name} needs tasks with answers.")
        proofs = tasks.notes if tasks and reward.tells_right else {}
        if (key := repr(reward)) not in proofs:
            if tasks:
                require_gradable(reward, tasks)
            proofs[key] = prove_built_in(reward, samples)
        return proofs[key]
    if reward.info.is_the_environments:
        return Proof()
    first = samples[0].task
    for name in reward.info.needed_columns:
        if name not in first.row and not (
            name in ANSWER_PARAMETERS and (first.answer is not None or "reward_model" in first.row)
        ):
            columns = f"The columns are: {', '.join((tasks and tasks.file_columns) or first.row)[:300] or 'none'}."
            raise RewardLabError(f"The reward {reward.name} takes {name!r}, which is no column of the tasks. {columns}")
    tried = [(each.task.row, each.task.prompt) for each in samples[: reward.rows_to_try]]
    key = repr([reward.name, reward.form, tried])
    if key not in reward.pool.notes:
        named_columns = used | tasks.info.own_columns if tasks else used
        reward.pool.notes[key] = prove_function(reward, samples, named_columns)
    proof: Proof = reward.pool.notes[key]
    reward.form, reward.ranks = proof.form, proof.ranks
    return proof


def _with_terms(setup: TaskSetup, given: Mapping[str, Any], options: TaskOptions) -> TaskSetup:
    rewards = setup.grading.rewards
    names = [reward.name for reward in rewards]
    by_case, weights = {name.lower(): name for name in names}, {}
    for name, value in prefixed(given, "weight.").items():
        if name.lower() not in by_case:
            raise unknown("reward", name, names)
        if type(weight := typed(value)) not in (int, float) or not abs(weight) < float("inf"):
            raise RewardLabError(f"The option weight.{name} should be a number, but is {value!r}.")
        weights[by_case[name.lower()]] = weight
    right = next((f"{reward.name}>=1" for reward in rewards if reward.tells_right), None)
    success = Condition.parse(told) if (told := options.success or right) else None
    if success and success.path not in ("reward", *names):
        raise RewardLabError(f"In the option success: {unknown('reward', success.path, ['reward', *names])}")
    return replace(setup, grading=replace(setup.grading, weights=weights), success=success)
