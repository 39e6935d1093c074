"""Finding the replies that a run's warm start imitates."""

import math
from collections.abc import Iterable

from rewardlab.config import RunConfig
from rewardlab.episode import Episode
from rewardlab.jobs.pacing import EXPLORING_SHARE
from rewardlab.jobs.progress import Progress
from rewardlab.jobs.stages import COLLECTING
from rewardlab.jobs.warm_start_file import read_demonstrations
from rewardlab.rollout.loop import first_observation, play
from rewardlab.rollout.policies.scripted import expert_policy, replay_all
from rewardlab.rollout.record import Rollout
from rewardlab.sampling.sample import Sample
from rewardlab.store.folder import RunRecord
from rewardlab.training import exploring
from rewardlab.training.demonstrations import chat_demonstrations, demonstrations
from rewardlab.training.replicas import Replicas
from rewardlab.training.warm_start import worth_imitating


def to_imitate(record: RunRecord, replicas: Replicas, progress: Progress) -> tuple[list[Sample], list[Episode]]:
    """The samples, and the episodes that they come from."""
    config, seeds = RunConfig.parse(record.config), record.seed_range("warm_start")
    make_env, policy = replicas.make_env, replicas.policy
    given = read_demonstrations(config.warm_start_file, make_env, record) if config.warm_start_file else None
    if given and given.chats:
        samples = [sample for chat in given.chats for sample in chat_demonstrations(chat, replicas.spec, policy)]
        left_out = f"; {given.held_out} on held-out tasks were left out" if given.held_out else ""
        progress.log(f"  kept {len(given.chats)} chats, with {len(samples)} replies to imitate{left_out}")
        return samples, []
    if given:
        chosen = worth_imitating(progress.track(COLLECTING, replay_all(make_env, given.episodes), len(given.episodes)))
    elif config.warm_start == "expert":
        playing = play(make_env, expert_policy(replicas.spec), seeds)
        chosen = worth_imitating(progress.track(COLLECTING, playing, len(seeds)))
    else:
        chosen = _explored(replicas, seeds, EXPLORING_SHARE * 60 * (config.minutes or math.inf), progress)
    if samples := [sample for rollout in chosen for sample in demonstrations(rollout, policy)]:
        progress.log(f"  kept {len(chosen)} episodes, with {len(samples)} replies to imitate")
    return samples, [rollout.episode for rollout in chosen]


def _explored(replicas: Replicas, seeds: range, seconds: float, progress: Progress) -> list[Rollout]:
    """Random letters say nothing, so in free text the model gives the words."""
    spec, make_env = replicas.spec, replicas.make_env

    def best_of(rollouts: Iterable[Rollout]) -> list[Rollout]:
        return worth_imitating(progress.track(COLLECTING, rollouts, len(seeds)), among=exploring.best_tries)

    if not spec.text_field or spec.adaptation.replies or first_observation(make_env, seeds[0]).menu:
        chosen = best_of(exploring.try_tasks(make_env, seeds, seconds))
        return exploring.with_better_endings(make_env, chosen, budget=0 if spec.is_slow else len(seeds) // 4)
    if replicas.policy.thinking:  # single words would teach it not to
        return []
    progress.enter(COLLECTING)
    own = list(replicas.evaluate(seeds[: exploring.own_episodes(spec.max_turns)]))
    if not (words := exploring.words_to_try(own)):
        progress.log("  in free text, random play is tried only where the model is seen to fail nearly always")
        return []
    progress.log(f"  the model seldom succeeds, so {len(words):,} words of its replies are tried by themselves")
    chosen = best_of(exploring.try_words(make_env, seeds, spec.text_field, words))
    return chosen if len(chosen) >= exploring.FEWEST_WORD_SUCCESSES else []
