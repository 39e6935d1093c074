"""Finding the replies that a run's warm start imitates."""

import math
from collections.abc import Iterable

from rewardlab.algorithms import exploring
from rewardlab.algorithms.demonstrations import chat_demonstrations, demonstrations
from rewardlab.algorithms.exploring import worth_imitating
from rewardlab.config import RunConfig
from rewardlab.envs.tasks.factory import TaskFactory
from rewardlab.experiment.early_stopping import EXPLORING_SHARE
from rewardlab.experiment.reporter import Reporter
from rewardlab.experiment.stages import COLLECTING
from rewardlab.experiment.warm_start_chats import not_held_out, stored_chats
from rewardlab.experiment.warm_start_file import read_demonstrations
from rewardlab.learner.learner import Learner
from rewardlab.rollout.held_out import HeldOutTasks, begun
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import expert_policy, replay_all
from rewardlab.rollout.record import Rollout
from rewardlab.sampling.sample import Sample
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import LogRow
from rewardlab.words import duration

TRIED_RESETS = 3
MOST_EXPLORING_S = 300.0  # reached only where an episode of random play is slow


def to_imitate(
    folder: RunFolder, learner: Learner, progress: Reporter, held_out: HeldOutTasks, run_s: float
) -> tuple[list[Sample], list[LogRow]]:
    """Give the samples, and the seed and task of each episode or chat. The whole run may take `run_s`."""
    record, make_env, policy = folder.record(), learner.make_env, learner.policy
    config, seeds = RunConfig.parse(record.config), record.seed_range("warm_start")
    chats, given = stored_chats(folder), []
    if config.warm_start_file and not chats:
        read = read_demonstrations(config.warm_start_file, learner.spec)
        given = read.episodes
        chats = not_held_out(read.chats, make_env, record) if read.chats else []
    if chats:
        samples = [sample for chat in chats for sample in chat_demonstrations(chat.messages, learner.spec, policy)]
        progress.log(f"  kept {len(chats)} chats that are on no held-out task, with {len(samples)} replies to imitate")
        return samples, [{"seed": None, "task": task} for task in sorted({key for each in chats for key in each.tasks})]
    if given:
        chosen = worth_imitating(progress.track(COLLECTING, replay_all(make_env, given), len(given)))
    elif config.warm_start == "expert":
        playing = play(make_env, expert_policy(learner.spec), seeds)
        played = progress.track(COLLECTING, playing, len(seeds))
        # A file's answers are right, whatever a reward that wants more of a reply makes of them.
        chosen = list(played) if isinstance(make_env, TaskFactory) else worth_imitating(played)
    else:
        seconds = min(EXPLORING_SHARE * run_s, math.inf if config.minutes else MOST_EXPLORING_S)
        chosen = _explored(learner, seeds, seconds, progress)
    chosen = [rollout for rollout in chosen if not held_out.forbids(rollout.episode.task)]
    if samples := [sample for rollout in chosen for sample in demonstrations(rollout, policy)]:
        progress.log(f"  kept {len(chosen)} episodes, with {len(samples)} replies to imitate")
    return samples, [{"seed": rollout.seed, "task": rollout.episode.task} for rollout in chosen]


def _explored(learner: Learner, seeds: range, seconds: float, progress: Reporter) -> list[Rollout]:
    """Random text earns no reward, so in free text the words come from the model itself."""
    spec, make_env = learner.spec, learner.make_env

    def best_of(rollouts: Iterable[Rollout]) -> list[Rollout]:
        return worth_imitating(progress.track(COLLECTING, rollouts, len(seeds)), among=exploring.best_tries)

    firsts = (seen for seed in seeds[:TRIED_RESETS] for seen in begun(make_env, seed).observations)
    if not spec.text_field or spec.adaptation.constrains_text or any(seen.menu for seen in firsts):
        began = progress.elapsed_s
        chosen = exploring.better_half(best_of(exploring.try_tasks(make_env, seeds, seconds)))
        if progress.elapsed_s - began >= seconds:
            progress.log(f"  random play was ended at its limit of {duration(seconds)}")
        return chosen
    if learner.policy.thinking:  # single words would teach it not to
        return []
    progress.enter(COLLECTING)
    own = list(learner.evaluate(seeds[: exploring.own_episodes(spec.max_turns)]))
    if not (words := exploring.words_to_try(own)):
        progress.log("  in free text, random play is tried only where the model is seen to fail nearly always")
        return []
    progress.log(f"  the model seldom succeeds, so {len(words):,} words of its replies are tried by themselves")
    chosen = best_of(exploring.try_words(make_env, seeds, spec.text_field, words, seconds))
    return chosen if len(chosen) >= exploring.FEWEST_WORD_SUCCESSES else []
