"""Playing the final tasks, for a training run and for a test on other tasks.

Each model gets its best shot: greedy or sampled, whichever earns it more on the checkpoint tasks.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardlab.checks.verification import Track
from rewardlab.config import COLDEST, RunConfig
from rewardlab.envs.registry import EnvFactory
from rewardlab.episode import Episode, replies, save_episodes
from rewardlab.errors import RewardLabError, every_episode_lost
from rewardlab.experiment import baselines
from rewardlab.experiment.stages import EVALUATING
from rewardlab.learner.learner import Learner
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.stats.comparison import summarise
from rewardlab.stats.scores import scores_of, worst_reward
from rewardlab.stats.valid_replies import count_valid, text_constraint
from rewardlab.store.folder import PlayerRecord, RunFolder
from rewardlab.store.players import PLAYERS

TRIAL_EPISODES = 4
SPARE_TOKENS = 16

Plays = Callable[[Sequence[int], float], Iterable[Episode]]  # an episode on each seed, at a temperature


@dataclass(frozen=True)
class Decoding:
    temperature: float
    sampled: Sequence[Episode] = ()  # on the checkpoint tasks, where it was chosen on those
    greedy: Sequence[Episode] = ()
    rewards: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    episodes: list[Episode]
    decoding: Decoding
    seconds: float


def plays_of(learner: Learner, policy: ModelPolicy | None = None) -> Plays:
    """Give a function that evaluates the learner, or `policy`, on seeds at a temperature.

    What is cached changes the last bits of a sum, so each set of seeds begins with an empty cache.
    """
    latest: list[Sequence[int]] = []

    def plays(seeds: Sequence[int], temperature: float) -> Iterable[Episode]:
        if latest != [seeds]:
            learner.clear_cache()
        latest[:] = [seeds]
        return learner.evaluate(seeds, temperature, policy)

    return plays


def best_decoding(plays: Plays, seeds: Sequence[int], temperature: float, sampled: Sequence[Episode] = ()) -> Decoding:
    """Choose greedy decoding or sampling, whichever earns more on `seeds`. Greedy wins a tie.

    `sampled` are the episodes at `temperature`, if they have been played already.
    """
    if not seeds or temperature < COLDEST:
        return Decoding(0.0)
    sampled = sampled or list(plays(seeds, temperature))
    greedy = list(plays(seeds, 0.0))
    scores = {"greedy": scores_of(greedy, {}), "sampled": scores_of(sampled, {})}
    worst = worst_reward(*scores.values())
    rewards = {name: summarise(each, worst=worst).mean_reward for name, each in scores.items()}
    greedily, by_sampling = (-math.inf if each is None else round(each, 9) for each in rewards.values())
    return Decoding(temperature if by_sampling > greedily else 0.0, sampled, greedy, rewards)


class Evaluator:
    """Has each player play the final seeds, and writes its file. Decodings are chosen on `checkpoint_seeds`."""

    def __init__(self, folder: RunFolder, track: Track, checkpoint_seeds: Sequence[int]) -> None:
        self.folder, self.track, self.checkpoint_seeds = folder, track, checkpoint_seeds
        record = folder.record()
        self.config, self._final = RunConfig.parse(record.config), record.seed_range("final")

    def baseline(self, who: str, make_env: EnvFactory, helped: baselines.Help) -> list[Episode]:
        rollouts = getattr(baselines, str(PLAYERS[who].function))(make_env, self._final, helped)
        episodes = list(self.track(EVALUATING[who], (rollout.episode for rollout in rollouts), len(self._final)))
        save_episodes(episodes, self.folder / PLAYERS[who].file)
        return episodes

    def model(
        self, who: str, plays: Plays, temperature: float | None = None, sampled: Sequence[Episode] = (), **noted: Any
    ) -> Evaluation:
        """Evaluate a model. A `temperature` fixes the decoding. What is `noted` goes into the player's record."""
        fixed = self.config.eval_temperature if temperature is None else temperature
        decoding, began = Decoding(fixed or 0.0), 0.0

        def playing() -> Iterator[Episode]:  # so that choosing shows as a part of the stage
            nonlocal decoding, began
            if fixed is None:
                decoding = best_decoding(plays, self.checkpoint_seeds, self.config.temperature, sampled)
            began = time.monotonic()
            yield from plays(self._final, decoding.temperature)

        episodes = list(self.track(EVALUATING[who], playing(), len(self._final)))
        seconds = time.monotonic() - began
        if all(episode.error for episode in episodes):
            raise every_episode_lost(episodes[0].error)
        if not any(episode.is_scored for episode in episodes):
            raise RewardLabError(f"No reward gave any of the {PLAYERS[who].title.lower()} model's replies a score.")
        chosen: dict[str, Any] = {"temperature": decoding.temperature, "checkpoint_rewards": decoding.rewards}
        self.note(who, PlayerRecord(**chosen, playing_s=round(seconds, 1), **noted))
        save_episodes(episodes, self.folder / PLAYERS[who].file)
        return Evaluation(episodes, decoding, seconds)

    def note(self, who: str, player: PlayerRecord) -> None:
        self.folder.write_record(self.folder.record().with_player(who, player))

    @property
    def needs_greedy(self) -> bool:
        """Whether the untrained model has yet to play with greedy decoding.

        Against one that was sampled, a model that has only become surer of itself would win.
        """
        is_sampled = self.folder.record().temperature_of("pre") >= COLDEST
        return is_sampled and not (self.folder / PLAYERS["greedy"].file).exists()


def play_unconstrained(learner: Learner, constrained: Sequence[Episode], temperature: float) -> Iterator[Episode]:
    """Play the same seeds unconstrained. Stop after the first few if most of their replies are not valid."""
    longest = max((len(learner.policy.chat.tokens(step.completion)) for step in replies(constrained)), default=0)
    policy = learner.policy.decoding(constrained=False, max_tokens=2 * longest + SPARE_TOKENS)
    seeds = [episode.seed for episode in constrained]
    trial = list(learner.evaluate(seeds[:TRIAL_EPISODES], temperature, policy))
    yield from trial
    if 2 * count_valid(replies(trial), text_constraint(learner.spec)) >= len(replies(trial)):
        yield from learner.evaluate(seeds[TRIAL_EPISODES:], temperature, policy)
