"""Trying a verifiers environment's rubric before any model loads, as a file's rewards are tried."""

import itertools
from collections.abc import Sequence

from rewardlab import seeds
from rewardlab.envs.adapters.verifiers.env import VerifiersFactory
from rewardlab.envs.contract import AT_THE_START, Trial
from rewardlab.envs.tasks.env import reply_action
from rewardlab.envs.tasks.proof import SHOWN_ROWS, Sample, cases_of, differ, trials_of
from rewardlab.rewards.answers import answer_text
from rewardlab.rewards.reward import RewardInput, Score
from rewardlab.user_code.worker import Failure

RUBRIC = "the rubric"


def _samples(make_env: VerifiersFactory) -> list[Sample]:
    samples = []
    for seed in seeds.CHECKPOINT[: 2 * SHOWN_ROWS]:
        task = make_env.tasks.task(seed)
        own = answer_text(answer) if (answer := task.row.get("answer")) not in (None, "") else None
        samples.append(Sample(task.place, RewardInput(task.row, answer, [], seed=seed), own))
    return samples


def _scores(make_env: VerifiersFactory, group: Sequence[RewardInput]) -> list[Score]:
    """Grade one group as in training. Each episode gives its one reply at every turn."""
    envs = [make_env() for _ in group]
    try:
        for env, task in zip(envs, group, strict=True):
            env.defers_grade = True
            env.reset(task.seed)
            for _ in range(env.spec.max_turns):
                if env.step(reply_action(env.spec, task.reply)).done:
                    break
        grades = envs[0].grade(envs, AT_THE_START)
    except RuntimeError as error:
        grades = [error] * len(group)
    finally:
        for env in envs:
            env.close()
    return [Failure(str(each)) if isinstance(each, Exception) else each for each in grades]


def prove_rubric(make_env: VerifiersFactory, *, takes_groups: bool) -> tuple[tuple[Trial, ...], tuple[str, ...]]:
    """Give the trials, and the terms in which a reply earns something else within a group than alone."""
    samples = _samples(make_env)
    if not (takes_groups or any(each.own for each in samples)):
        return (), ()
    cases = list(cases_of(samples, SHOWN_ROWS))
    alone = [_scores(make_env, [case.task])[0] for case in cases]
    ranking: dict[str, None] = {}
    for _, of_a_row in itertools.groupby(zip(cases, alone, strict=True), lambda pair: pair[0].place):
        tasks, own = zip(*((case.task, score) for case, score in of_a_row), strict=True)
        together = _scores(make_env, [*tasks, tasks[0]]) if takes_groups else []  # one is there twice, as a vote needs
        for one, other in zip(own, together, strict=False):
            if isinstance(one, dict) and isinstance(other, dict):
                ranking |= {name: None for name in other if differ(one.get(name), other[name])}
    return trials_of(RUBRIC, cases, alone), tuple(ranking)
