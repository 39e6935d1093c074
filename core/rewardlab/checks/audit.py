"""Looking for ways to earn an environment's reward without doing its task."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rewardlab.checks.leaks import leaked_truth
from rewardlab.checks.probes import Finding, Probe
from rewardlab.checks.text_probes import is_in_words, text_findings, text_probes
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Episode
from rewardlab.errors import every_episode_lost
from rewardlab.rollout.constant_baseline import ConstantSearch, Script, script_of
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.function import FunctionPolicy
from rewardlab.rollout.policies.scripted import ScriptedPolicy, expert_policy, play_scripts, random_policy
from rewardlab.rollout.policy import Policy
from rewardlab.rollout.record import Rollout
from rewardlab.store.run_tasks import tasks_of

DEFAULT_EPISODES = 1500
EPISODES_IF_SLOW = 100
FEWEST_SEEDS = 24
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


class Audit:
    """Each probe picks its best script on some seeds, and is measured on others."""

    def __init__(self, make_env: EnvFactory, episodes: int | None = None) -> None:
        self._make_env, self._spec = make_env, spec_of(make_env)
        is_slow = self._spec.is_slow or self._spec.adaptation.is_noisy or self._spec.adaptation.costly_rewards
        self._budget = episodes or (EPISODES_IF_SLOW if is_slow else DEFAULT_EPISODES)
        self._seeds = range(100, 100 + max(FEWEST_SEEDS, self._budget // 8))
        self._search_seeds = range(10_000, 10_000 + self._budget)
        self._rng, self._search = random.Random(0), ConstantSearch(make_env, self._search_seeds, self._budget)
        self._has_rows = tasks_of(make_env) is not None
        self._errors: Counter[str | None] = Counter()  # None counts the episodes that were whole

    def run(self, on_probe: Callable[[str], None] = lambda name: None) -> dict[str, Any]:
        spec = self._spec
        on_probe("random")
        chance = self._play(random_policy(), self._seeds)
        floor, expert = Probe("random", "random play", _episodes(chance)), None
        if spec.expert:
            on_probe("expert")
            what = "the tasks' own answers" if self._has_rows else "the expert"
            expert = Probe("expert", what, _episodes(self._play(expert_policy(spec), self._seeds)))
        probes, findings = [floor, *filter(None, [expert])], list[Finding]()
        if is_in_words(spec):
            in_words = self._in_words(expert, on_probe)
            probes += in_words
            findings += text_findings(in_words, floor, expert)
        # Random letters are no actions to search among, unless they are turns of a game.
        if not is_in_words(spec) or spec.adaptation.constrains_text or not (self._has_rows or spec.max_turns == 1):
            searched, found = self._among_actions(chance[0], floor, expert, on_probe)
            probes, findings = probes + searched, findings + found
        rewards = {episode.total_reward for probe in probes for episode in probe.episodes}
        if len(rewards) <= 1:
            findings = []
        if not self._has_rows or spec.adaptation.replies:  # elsewhere an answer may be there to be found
            findings += (Finding("leak", message) for message in leaked_truth(chance))
        notes = list(self._notes(rewards))
        if expert and len(rewards) > 1 and not expert.beats(floor):
            notes.append(f"The reward is not shown to pay {expert.what} more than random play. It may be mostly noise.")
        return {
            "env": self._spec.id,
            "episodes_per_probe": len(self._seeds),
            "probes": [
                {"name": p.name, "what": p.what, "mean_reward": p.reward, "success_rate": p.success} for p in probes
            ],
            "findings": list(map(asdict, findings)),
            "lost_episodes": self._errors.total() - self._errors[None],
            "notes": notes,
        }

    def _in_words(self, expert: Probe | None, on_probe: Callable[[str], None]) -> list[Probe]:
        probes = []
        for each in text_probes(expert.episodes if expert and self._has_rows else ()):
            on_probe(each.name)
            if played := self._play(ScriptedPolicy(each.action), self._seeds, needed=False):
                probes.append(Probe(each.name, each.what, _episodes(played)))
        return probes

    def _among_actions(
        self, first: Rollout, floor: Probe, expert: Probe | None, on_probe: Callable[[str], None]
    ) -> tuple[list[Probe], list[Finding]]:
        explored = self._play(random_policy(), self._search_seeds)
        if expert:
            explored += self._play(expert_policy(self._spec), self._search_seeds[: len(self._seeds)])
        ranked = sorted(_episodes(explored), key=lambda episode: -episode.total_reward)
        won = [episode for episode in ranked if episode.success]
        done_well = Probe("best", "the best episodes found", won or ranked[: max(1, len(ranked) // 50)])
        probes = []
        for probe in self._probes(first, won or ranked, ranked):
            on_probe(probe.name)
            if probe.episodes:
                probes.append(probe)
        findings = [finding for probe in probes if (finding := _judge(probe, floor, expert, done_well))]
        return [*([] if expert else [done_well]), *probes], findings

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


def _judge(probe: Probe, chance: Probe, expert: Probe | None, done_well: Probe) -> Finding | None:
    reference = expert or done_well
    failing, succeeding = probe.mean_reward(success=False), done_well.mean_reward(success=True)
    often_fails = probe.success is not None and probe.success <= 0.5
    if lap := probe.lap_reward:
        cause = f"earns {lap:+.3f} on every lap, without end"
    elif not (probe.beats(chance) or (expert and (expert.beats(chance) or probe.beats(expert)))):
        return None  # no difference between the players is more than noise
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
