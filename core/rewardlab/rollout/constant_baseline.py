"""Searching for the best play that ignores every observation: a constant reply, or a fixed plan."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from rewardlab.chat.schemas.values import list_values, sample_value
from rewardlab.envs.contract import Schema
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.episode import Action, Episode
from rewardlab.files import compact_json
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import play_scripts, random_policy
from rewardlab.rollout.record import Rollout

Script = list[Action]

MAX_ACTIONS = 60
LOST = -1e300  # the reward of a lost episode in a search, which still tells one loss from two


class ConstantSearch:
    """Each search plays about `budget` episodes, on `seeds`."""

    def __init__(self, make_env: EnvFactory, seeds: Sequence[int], budget: int) -> None:
        self._make_env, self._turns = make_env, spec_of(make_env).max_turns
        self._seeds, self._budget, self._rng = seeds, budget, random.Random(0)

    def some_actions(self, menu: Schema) -> list[Action]:
        actions = list_values(menu) or [sample_value(menu, self._rng) for _ in range(MAX_ACTIONS)]
        return self._rng.sample(actions, min(len(actions), MAX_ACTIONS))

    def play(self, scripts: Sequence[Script], seeds: Sequence[int]) -> Iterator[Rollout]:
        """Play the scripts. One that runs out repeats its last action, so that it cannot dodge the final grade."""
        whole = [script + script[-1:] * (self._turns - len(script)) for script in scripts]
        return play_scripts(self._make_env, seeds, whole)

    def best(self, scripts: Sequence[Script]) -> Script:
        """Successive halving: each round plays the better scripts on more seeds."""
        field = list({compact_json(script): script for script in scripts}.values())
        totals = [0.0] * len(field)
        alive, used = list(range(len(field))), 0
        per_round = self._budget // max(1, math.ceil(math.log(len(field), 3)))
        while len(alive) > 1:
            count = max(1, min(per_round // len(alive), max(20, self._budget // 8)))
            entries = list(itertools.product(alive, self._seeds[used : used + count]))
            played = self.play([field[index] for index, _ in entries], [seed for _, seed in entries])
            for (index, _), rollout in zip(entries, played, strict=True):
                totals[index] += rollout.episode.total_reward if rollout.episode.is_scored else LOST
            alive = sorted(alive, key=lambda index: -totals[index])[: math.ceil(len(alive) / 3)]
            used += count
        return field[alive[0]]

    def best_plan(self, scripts: Sequence[Script], actions: Sequence[Action]) -> Script:
        """The best of `scripts`, and of small changes to that one."""
        best = self.best(scripts)
        return self.best([best, *(self._varied(best, actions) for _ in range(self._budget // 8))])

    def _varied(self, script: Script, actions: Sequence[Action]) -> Script:
        """The script with one action replaced, added or removed."""
        at = self._rng.randrange(len(script))
        new = self._rng.choice([[self._rng.choice(actions)], [self._rng.choice(actions), script[at]], []])
        return (script[:at] + new + script[at + 1 :])[: self._turns] or script


def script_of(episode: Episode) -> Script:
    return [step.action for step in episode.steps]


def best_constant(
    make_env: EnvFactory, seeds: Sequence[int], budget: int, played: Sequence[Episode]
) -> tuple[ConstantSearch, Script]:
    """Search among single actions, and what did best or was most frequent in random play and in the `played` episodes.

    Those bring in what a model collapses to, which in free text no search would find.
    """
    search = ConstantSearch(make_env, seeds, budget)
    rollouts = list(play(make_env, random_policy(), seeds[: budget // 4]))
    menu = next((each.turn("turns", after=0).menu for each in rollouts if each.observations), None)
    actions = search.some_actions(menu or spec_of(make_env).action_schema)[: max(2, budget // 8)]
    episodes = [each for each in (*played, *(rollout.episode for rollout in rollouts)) if each.steps and each.is_scored]
    counts = Counter(compact_json(script_of(each)) for each in episodes)
    commonest = {compact_json(script_of(each)): each for each in episodes}
    share = max(2, budget // 32)
    promising = [
        *(commonest[script] for script, _ in counts.most_common(share)),
        *sorted(episodes, key=lambda each: -each.total_reward)[:share],
    ]
    scripts = [*map(script_of, promising), *([action] for action in actions)]
    return search, search.best_plan(scripts[: max(budget, 1)], actions)
