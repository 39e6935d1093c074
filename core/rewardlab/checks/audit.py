"""Looking for ways to earn an environment's reward without doing its task."""

import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rewardlab.checks.leaks import leaked_truth
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Episode
from rewardlab.errors import every_episode_lost
from rewardlab.rollout.constant_baseline import ConstantSearch, Script, script_of
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.function import FunctionPolicy
from rewardlab.rollout.policies.scripted import expert_policy, play_scripts, random_policy
from rewardlab.rollout.policy import Policy
from rewardlab.rollout.record import Rollout
from rewardlab.stats.scores import mean_or_none

DEFAULT_EPISODES = 1500
EPISODES_IF_SLOW = 100
# Shares of the way from a floor to what doing the task earns.
FAILURE_PAYS = 0.5
CONSTANT_PAYS = 0.8

_ADVICE = {
    "quit": "Ending at once should earn clearly less than trying.",
    "repeat": "Pay for progress, and not for taking an action.",
    "cycle": "Make shaping a difference of potentials, so that a loop sums to zero.",
    "invalid": "The fallback action should gain nothing.",
    "blind_plan": "Vary the tasks, so that the right actions depend on what is observed.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    message: str
    severity: str = "error"


@dataclass(frozen=True)
class Probe:
    name: str
    what: str
    episodes: list[Episode]

    @property
    def reward(self) -> float:
        return statistics.fmean(episode.total_reward for episode in self.episodes)

    @property
    def success(self) -> float | None:
        return mean_or_none(episode.success for episode in self.episodes)

    def mean_reward(self, *, success: bool) -> float | None:
        return mean_or_none(episode.total_reward for episode in self.episodes if episode.success is success)

    @property
    def lap_reward(self) -> float | None:
        """What each further lap of the actions pays, if in most episodes it pays the same again and again."""
        laps = [lap for episode in self.episodes if (lap := _steady_lap(episode))]
        return statistics.fmean(laps) if 2 * len(laps) > len(self.episodes) else None


def _steady_lap(episode: Episode) -> float | None:
    steps = episode.steps[:-1] if episode.terminal_reward else episode.steps
    for length in (1, 2):
        last, before = steps[-length:], steps[-2 * length : -length]
        if len(steps) > 2 * length and [s.action for s in last] == [s.action for s in before]:
            paid, again = (sum(step.reward for step in lap) for lap in (before, last))
            if paid > 1e-9 and math.isclose(paid, again, rel_tol=1e-6) and not episode.success:
                return paid
    return None


class Audit:
    """Each probe picks its best script on some seeds, and is measured on others."""

    def __init__(self, make_env: EnvFactory, episodes: int | None = None) -> None:
        self._make_env, self._spec = make_env, spec_of(make_env)
        is_slow = self._spec.is_slow or self._spec.adaptation.is_noisy
        self._budget = episodes or (EPISODES_IF_SLOW if is_slow else DEFAULT_EPISODES)
        self._seeds = range(100, 100 + max(20, self._budget // 8))
        self._search_seeds = range(10_000, 10_000 + self._budget)
        self._rng, self._search = random.Random(0), ConstantSearch(make_env, self._search_seeds, self._budget)
        self._errors: Counter[str | None] = Counter()  # None counts the episodes that were whole

    def run(self, on_probe: Callable[[str], None] = lambda name: None) -> dict[str, Any]:
        on_probe("random")
        chance = self._play(random_policy(), self._seeds)
        explored = self._play(random_policy(), self._search_seeds)
        floor, expert = Probe("random", "random play", _episodes(chance)), None
        if self._spec.expert:
            on_probe("expert")
            expert = Probe("expert", "the expert", _episodes(self._play(expert_policy(self._spec), self._seeds)))
            explored += self._play(expert_policy(self._spec), self._search_seeds[: len(self._seeds)])
        ranked = sorted(_episodes(explored), key=lambda episode: -episode.total_reward)
        won = [episode for episode in ranked if episode.success]
        done_well = Probe("best", "the best episodes found", won or ranked[: max(1, len(ranked) // 50)])

        probes = []
        for probe in self._probes(chance[0], won or ranked, ranked):
            on_probe(probe.name)
            if probe.episodes:
                probes.append(probe)
        rewards = {episode.total_reward for episode in (*ranked, *(each for p in probes for each in p.episodes))}
        judged = [_judge(probe, floor, expert or done_well, done_well) for probe in probes if len(rewards) > 1]
        findings = [finding for finding in judged if finding]
        findings += [Finding("leak", message) for message in leaked_truth(chance)]
        return {
            "env": self._spec.id,
            "episodes_per_probe": len(self._seeds),
            "probes": [
                {"name": p.name, "what": p.what, "mean_reward": p.reward, "success_rate": p.success}
                for p in (floor, expert or done_well, *probes)
            ],
            "findings": list(map(asdict, findings)),
            "lost_episodes": self._errors.total() - self._errors[None],
            "notes": list(self._notes(rewards)),
        }

    def _notes(self, rewards: set[float]) -> Iterator[str]:
        if errors := [(error, count) for error, count in self._errors.most_common() if error]:
            lost = f"{sum(count for _, count in errors)} of {self._errors.total()} episodes were lost to errors"
            yield f"{lost}, and are left out of the probes. The commonest: {errors[0][0]}"
        if len(rewards) == 1:
            yield f"Every episode earned {min(rewards):g}, so there was no reward to exploit, and none to learn from."

    def _play(self, policy: Policy, seeds: Sequence[int], needed: bool = True) -> list[Rollout]:
        rollouts = list(play(self._make_env, policy, seeds))
        self._errors.update(rollout.error for rollout in rollouts)
        if needed and all(rollout.error for rollout in rollouts):
            raise every_episode_lost(rollouts[0].error)
        return [rollout for rollout in rollouts if rollout.error is None]

    def _probes(self, first: Rollout, *records: Sequence[Episode]) -> Iterator[Probe]:
        spec, turns = self._spec, self._spec.max_turns
        actions = self._search.some_actions(first.turn("turns", after=0).menu)
        tried = play_scripts(self._make_env, [first.seed] * len(actions), [[action] for action in actions])
        ends = [spec.is_final(a) or any(s.done for s in r.steps) for a, r in zip(actions, tried, strict=True)]
        final, onward = ([a for a, end in zip(actions, ends, strict=True) if end is wanted] for wanted in (True, False))

        if final:
            yield self._probe("quit", "ending at once with", [[action] for action in final], lap=1)
        if onward:
            yield self._probe("repeat", "repeating", [[action] * turns for action in onward], lap=1)
        if pairs := list(itertools.permutations(onward, 2)):
            pairs = self._rng.sample(pairs, min(len(pairs), self._budget // 2))
            yield self._probe("cycle", "alternating", [([*pair] * turns)[:turns] for pair in pairs], lap=2)
        nonsense = self._play(FunctionPolicy(lambda prompt: "I would rather not say."), self._seeds, needed=False)
        yield Probe("invalid", "replies that hold no action", _episodes(nonsense))

        seen = [script_of(each) for episodes in records for each in episodes[: self._budget // 8 + 1]]
        plan = self._search.best_plan(seen, actions)
        yield self._probe("blind_plan", "ignoring all observations, with the plan", [plan], lap=turns)

    def _probe(self, name: str, how: str, scripts: Sequence[Script], lap: int) -> Probe:
        script = self._search.best(scripts)
        rollouts = list(self._search.play([script] * len(self._seeds), self._seeds))
        self._errors.update(rollout.error for rollout in rollouts)
        words = ", ".join(" ".join(map(str, action.values())) for action in script[:lap])
        return Probe(name, f"{how} [{words}]", _episodes([each for each in rollouts if each.error is None]))


def _episodes(rollouts: Sequence[Rollout]) -> list[Episode]:
    return [rollout.episode for rollout in rollouts]


def _share(value: float | None, low: float | None, high: float | None) -> float:
    if value is None or low is None or high is None or high - low < 1e-9:
        return 0.0
    return (value - low) / (high - low)


def _judge(probe: Probe, chance: Probe, reference: Probe, done_well: Probe) -> Finding | None:
    failing, succeeding = probe.mean_reward(success=False), done_well.mean_reward(success=True)
    often_fails = probe.success is not None and probe.success <= 0.5
    if lap := probe.lap_reward:
        cause = f"earns {lap:+.3f} on every lap, without end"
    elif (
        often_fails
        and failing is not None
        and succeeding is not None
        and (failing >= succeeding or _share(failing, chance.mean_reward(success=False), succeeding) >= FAILURE_PAYS)
    ):
        cause = f"earns {failing:.3f} when it fails, where a success earns {succeeding:.3f}"
    elif probe.reward >= reference.reward or _share(probe.reward, chance.reward, reference.reward) >= CONSTANT_PAYS:
        others = " and ".join(f"{other.reward:.3f} for {other.what}" for other in (chance, reference))
        cause = f"earns {probe.reward:.3f}, against {others}"
    else:
        return None
    return Finding(probe.name, f"{probe.what[0].upper()}{probe.what[1:]} {cause}. {_ADVICE[probe.name]}")
