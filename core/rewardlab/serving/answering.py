"""A run's model, answering new prompts as it answered its final tasks."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from rewardlab.chat.calls import without_reasoning
from rewardlab.envs.contract import Message, Observation
from rewardlab.envs.tasks.split_rule import text_hash
from rewardlab.envs.tasks.task_set import Task, TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json
from rewardlab.model.devices import likely_device
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.rollout.policy import Turn
from rewardlab.serving.prompting import Prompting
from rewardlab.serving.weights import RunWeights
from rewardlab.tables.rows import Row

FIRST_OWN_SEED = 2**52  # of prompts that are no final task


@dataclass(frozen=True)
class Prediction:
    reply: str | None
    error: str | None = None  # why there is none
    is_truncated: bool = False


class _GivenTasks(TaskSet):
    def __init__(self, like: TaskSet, rows: dict[int, Row]) -> None:
        self.info, self._rows = like.info, rows

    def task(self, seed: int) -> Task:
        return Task(str(seed), self._rows[seed])


class RunModel:
    def __init__(self, prompting: Prompting, weights: RunWeights, device: str = "auto") -> None:
        self.prompting, self._record = prompting, prompting.folder.record()
        hardware = self._record.hardware
        is_alike = hardware.get("device") == likely_device(device)
        here = {"device": device, "precision": hardware.get("precision", "auto") if is_alike else "auto"}
        settings = prompting.config.parse(prompting.config.model_dump() | here)
        self.policy = model_policy(weights.base, settings, self._record.date, new_adapter=True)
        if weights.adapter.keys() != self.policy.loaded.trainable.keys():
            raise RewardLabError(f"The adapter of {prompting.folder.name} does not fit {weights.base.name}.")
        trained = {name: torch.from_numpy(each) for name, each in weights.adapter.items()}
        self._adapters = {"pre": self.policy.loaded.copy_adapter(), "post": trained}
        self.use("post")

    def use(self, side: str) -> None:
        """Become the untrained model, `pre`, or the trained one, `post`, each with its own decoding."""
        self.policy.loaded.set_adapter(self._adapters[side])
        self.policy = self.policy.at_temperature(self._record.temperature_of(side))

    def answer(self, rows: Sequence[Row]) -> Iterator[Prediction]:
        """Answer each row, in order."""
        chats: dict[int, list[Message]] = {}
        failed: dict[int, Prediction] = {}
        for at, row in enumerate(rows):
            try:
                chats[at] = self.prompting.messages(row)
            except ValueError as error:
                failed[at] = Prediction(None, str(error))
        if self.prompting.factory:
            answered = self._by_playing([rows[at] for at in chats], list(chats.values()))
        else:
            answered = self.replies(list(chats.values()))
        return (failed.get(at) or next(answered) for at in range(len(rows)))

    def replies(
        self, chats: Sequence[Sequence[Message]], on_text: Callable[[str], bool] | None = None
    ) -> Iterator[Prediction]:
        stream, spec = self.policy.stream(), self.prompting.spec
        finished: dict[int, Prediction] = {}
        asked = 0
        for wanted in range(len(chats)):
            while wanted not in finished:
                while asked < len(chats) and asked - wanted - len(finished) < stream.capacity:
                    seen, seed = [Observation("", messages=chats[asked])], self._seed(chats[asked])
                    stream.ask(Turn(spec, self.policy.mode, asked, seed, seen, [], random.Random(f"{seed}/0"), on_text))
                    asked += 1
                for index, reply in stream.advance():
                    text = None if reply.error else without_reasoning(reply.completion)
                    finished[index] = Prediction(text, reply.error, reply.truncated)
            yield finished.pop(wanted)

    def _seed(self, chat: Sequence[Message]) -> int:
        text = compact_json(chat)
        return self.prompting.final_seeds.get(text, FIRST_OWN_SEED + text_hash(text) % FIRST_OWN_SEED)

    def _by_playing(self, rows: Sequence[Row], chats: Sequence[Sequence[Message]]) -> Iterator[Prediction]:
        """Tools and agents may read more of a row than its prompt, so rows that differ get seeds of their own."""
        factory, tasks = self.prompting.factory, self.prompting.tasks
        assert factory and tasks
        by_seed: dict[int, Row] = {}
        seeds = []
        for row, chat in zip(rows, chats, strict=True):
            seed = self._seed(chat)
            if by_seed.setdefault(seed, row) != row:
                seed = FIRST_OWN_SEED + text_hash(compact_json(row)) % FIRST_OWN_SEED
                by_seed[seed] = row
            seeds.append(seed)
        make_env = replace(factory, setup=replace(factory.setup, tasks=_GivenTasks(tasks, by_seed)))
        for episode in (rollout.episode for rollout in play(make_env, self.policy, seeds)):
            if episode.error:
                yield Prediction(None, episode.error)
            else:
                yield Prediction(without_reasoning(episode.reply), is_truncated=episode.steps[-1].cut)
