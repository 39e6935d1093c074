"""Playing the final seeds without a model."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rewardlab import seeds
from rewardlab.envs.contract import EnvSpec
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.envs.tasks.env import give_answer
from rewardlab.envs.tasks.factory import TaskFactory
from rewardlab.episode import Episode
from rewardlab.files import compact_json
from rewardlab.rollout.constant_baseline import best_constant
from rewardlab.rollout.held_out import begun
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import expert_policy, random_policy
from rewardlab.rollout.record import Rollout

SEARCHED_PER_FINAL_EPISODE, MOST_SEARCHED = 6, 6000
BUDGETS_IN_A_SEARCH = 3  # it plays randomly, then tries what it found, then changes of the best


class Help(NamedTuple):
    """What the search for the best constant starts from, and how many episodes it may play."""

    played: Sequence[Episode] = ()  # by the model, on checkpoint seeds
    most_searched: int | None = None


def play_randomly(make_env: EnvFactory, final: Sequence[int], helped: Help) -> Iterable[Rollout]:
    return play(make_env, random_policy(), final)


def play_expert(make_env: EnvFactory, final: Sequence[int], helped: Help) -> Iterable[Rollout]:
    return play(make_env, expert_policy(spec_of(make_env)), final)


def play_constant(make_env: EnvFactory, final: Sequence[int], helped: Help) -> Iterable[Rollout]:
    """Play the best constant reply.

    It is chosen on checkpoint seeds. Few of those can mislead, so the commonest answer is tried too.
    """
    spec = spec_of(make_env)
    most = usual_search(spec, len(final))
    most = most if helped.most_searched is None else min(most, helped.most_searched)
    search, script = best_constant(make_env, seeds.CHECKPOINT, most // BUDGETS_IN_A_SEARCH, helped.played)
    scripts = [script]
    if (
        isinstance(make_env, TaskFactory)
        and spec.expert
        and not (spec.adaptation.costly_rewards or spec.adaptation.tools)
    ):
        answers = Counter(compact_json(give_answer(begun(make_env, seed).observations)) for seed in final)
        scripts += [[json.loads(answer)] for answer, count in answers.most_common(1) if count > 1]
    if scripts[-1] == script:
        yield from search.play([script] * len(final), final)
    else:
        played = [list(search.play([each] * len(final), final)) for each in scripts]
        yield from max(played, key=lambda rollouts: sum(each.episode.total_reward for each in rollouts))


def usual_search(spec: EnvSpec, final_episodes: int) -> int:
    """Give the most episodes that the search for the best constant plays."""
    budget = final_episodes // 2 if spec.is_slow else min(SEARCHED_PER_FINAL_EPISODE * final_episodes, MOST_SEARCHED)
    return BUDGETS_IN_A_SEARCH * budget
