"""Random play, to find episodes that are worth imitating without an expert."""

import contextlib
import heapq
import itertools
import math
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from rewardlab.algorithms.demonstrations import useful_steps
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Episode
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import ScriptedPolicy, random_policy
from rewardlab.rollout.policy import Policy
from rewardlab.rollout.record import Rollout

MAX_IMITATED_EPISODES = 2000
FEWEST_BETTER = 64  # with fewer, the variety of all successes is worth more
FEWEST_TASKS, MOST_TRIES = 400, 16
OWN_TURNS, FEWEST_OWN_EPISODES = 64, 24  # of the model, from which its words are taken
# For GRPO to go on without help. Over many turns, a model that rambles is also slow to learn from.
ENOUGH_SUCCESS, ENOUGH_OVER_TURNS = 0.1, 0.25
FEWEST_WORD_SUCCESSES = 32  # a few one-word replies, learnt by heart, would ruin a model that can write
_WORD = re.compile(r"-?\w+(?:[.'/-]\w+)*")


def try_tasks(
    make_env: EnvFactory, seeds: range, seconds: float = math.inf, policy: Policy | None = None
) -> Iterator[Rollout]:
    """As many episodes as there are `seeds`, if there is time, with several in a row on each of the first ones."""
    tries, deadline = min(max(len(seeds) // FEWEST_TASKS, 1), MOST_TRIES), time.monotonic() + seconds
    repeated = [seeds[index // tries] for index in range(len(seeds))]
    rollouts = play(make_env, policy or random_policy(), repeated, draws=[index % tries for index in range(len(seeds))])
    with contextlib.closing(rollouts):
        yield from itertools.takewhile(lambda _: time.monotonic() < deadline, rollouts)


def worth_imitating(
    rollouts: Iterable[Rollout], among: Callable[[Iterable[Rollout]], Iterable[Rollout]] = iter
) -> list[Rollout]:
    """The successful episodes `among` some of them; with no notion of success, those that beat the mean of all."""
    best: list[tuple[float, int, Rollout]] = []
    rewards: list[float] = []

    def noted() -> Iterator[Rollout]:
        for rollout in rollouts:
            if rollout.episode.is_scored:
                rewards.append(rollout.episode.total_reward)
                yield rollout

    for number, rollout in enumerate(among(noted())):
        if rollout.episode.success is not False:
            push = heapq.heappush if len(best) < MAX_IMITATED_EPISODES else heapq.heappushpop
            push(best, (rollout.episode.total_reward, number, rollout))
    in_order, mean = sorted(best, key=lambda entry: entry[1]), statistics.mean(rewards or [0])
    return [rollout for reward, _, rollout in in_order if rollout.episode.success or reward > mean]


def best_tries(rollouts: Iterable[Rollout]) -> Iterator[Rollout]:
    """Of neighbours on one task, the one with the best result; of equals without a history, the most direct."""

    def rank(rollout: Rollout) -> tuple[bool, float, int]:
        episode = rollout.episode
        if episode.success is False:
            return False, -math.inf, 0
        return True, episode.total_reward, 0 if rollout.env.spec.needs_history else -len(useful_steps(rollout))

    return (max(tries, key=rank) for _, tries in itertools.groupby(rollouts, key=lambda rollout: rollout.seed))


def better_half(rollouts: Sequence[Rollout]) -> list[Rollout]:
    """Keep those above the mean reward, if they are enough. The rest would teach that the difference is chance."""
    mean = statistics.mean([rollout.episode.total_reward for rollout in rollouts] or [0])
    better = [rollout for rollout in rollouts if rollout.episode.success and rollout.episode.total_reward > mean]
    return better if len(better) >= FEWEST_BETTER else list(rollouts)


def own_episodes(max_turns: int) -> int:
    return max(OWN_TURNS // max_turns, FEWEST_OWN_EPISODES)


def words_to_try(episodes: Sequence[Episode]) -> list[str]:
    """Those of the model's own replies, if it is plain that it seldom succeeds."""
    outcomes = [episode.success for episode in episodes if episode.error is None]
    enough = ENOUGH_OVER_TURNS if any(len(episode.steps) > 1 for episode in episodes) else ENOUGH_SUCCESS
    if None in outcomes or sum(map(bool, outcomes)) >= enough * len(outcomes):
        return []
    return sorted({word for episode in episodes for step in episode.steps for word in _WORD.findall(step.completion)})


def try_words(
    make_env: EnvFactory, seeds: range, field: str, words: Sequence[str], seconds: float
) -> Iterator[Rollout]:
    """Free text, one word a reply. The second half of the episodes keeps to the words that have ended a success."""

    def saying(choices: Sequence[str]) -> Policy:
        return ScriptedPolicy(lambda turn: {field: turn.rng.choice(choices)})

    half, winners = len(seeds) // 2, set()
    for rollout in try_tasks(make_env, seeds[:half], seconds / 2, saying(words)):
        if rollout.episode.success:
            winners.add(rollout.actions[-1][field])
        yield rollout
    yield from try_tasks(make_env, seeds[half:], seconds / 2, saying(sorted(winners) or words))
