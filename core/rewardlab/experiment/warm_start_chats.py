"""The chats that a run imitates: those of its file that are on no held-out task, each with the tasks that it is on."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ValidationError

from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.envs.tasks.matching import TaskMatcher
from rewardlab.envs.tasks.origin import local_file
from rewardlab.envs.tasks.split_rule import last_request
from rewardlab.envs.tasks.task_set import Task, TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.experiment.warm_start_file import Chat, read_demonstrations
from rewardlab.files import compact_json, read_lines, write_atomically
from rewardlab.redaction import mask_known
from rewardlab.rollout.held_out import begun
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, RunRecord
from rewardlab.store.run_tasks import tasks_of

MOST_TRAINING_ROWS = 200_000  # that are searched for a chat's task


class MatchedChat(BaseModel, frozen=True):
    messages: Chat
    tasks: list[str]


class _Tasks:
    """The tasks that a chat could be on, and which of them are held out."""

    def __init__(self, make_env: EnvFactory, held_out_seeds: Iterable[int]) -> None:
        self._matcher = TaskMatcher()
        self.held_out: set[str] = set()
        if rows := tasks_of(make_env):
            self._prompt_is_the_task = rows.info.prompt_is_the_task
            for task in itertools.chain(rows.tasks("final"), rows.tasks("checkpoint")):
                self.held_out.add(task.key)
                self._add_row(rows, task)
            for task in itertools.islice(rows.tasks("training"), MOST_TRAINING_ROWS):
                self._add_row(rows, task)
        else:
            spec = spec_of(make_env)
            self._prompt_is_the_task = spec.max_turns == 1
            if spec.seeded and spec.max_turns == 1:
                for seed in held_out_seeds:
                    rollout = begun(make_env, seed)
                    if key := rollout.episode.task:
                        self.held_out.add(key)
                        self._matcher.add(key, [rollout.observations[0].text])

    def _add_row(self, rows: TaskSet, task: Task) -> None:
        self._matcher.add(task.key, [last_request(task.row, column) for column in rows.info.task_columns])

    def of(self, chat: Chat) -> set[str]:
        """Give the keys of the tasks that a chat is on.

        Empty if it fits several tasks that only hidden cells tell apart, some of which are for training.
        """
        keys = self._matcher.keys(chat)
        is_ambiguous = len(keys) > 1 and not self._prompt_is_the_task and not keys <= self.held_out
        return set() if is_ambiguous else keys


def not_held_out(chats: Sequence[Chat], make_env: EnvFactory, record: RunRecord) -> list[MatchedChat]:
    tasks = _Tasks(make_env, [*record.seed_range("final"), *record.seed_range("checkpoint")])
    matched = ((chat, tasks.of(chat)) for chat in chats)
    kept = [MatchedChat(messages=chat, tasks=sorted(keys)) for chat, keys in matched if not keys & tasks.held_out]
    if not kept:
        path = record.config["warm_start_file"]
        raise RewardLabError(f"Every chat in {path} is on a held-out task, which must not be trained on.")
    return kept


def store_chats(folder: RunFolder, chats: Sequence[MatchedChat]) -> None:
    lines = (compact_json(mask_known(chat.model_dump())) + "\n" for chat in chats)
    write_atomically(folder / names.WARM_START_CHATS, "".join(lines))


def stored_chats(folder: RunFolder) -> list[MatchedChat]:
    if not (path := folder / names.WARM_START_CHATS).exists():
        return []
    try:
        return [MatchedChat.model_validate_json(line) for line in read_lines(path) if line]
    except ValidationError as error:
        raise RewardLabError(f"{path} is damaged.") from error


def imitated_among(run: RunFolder, make_env: EnvFactory, final: range) -> set[str]:
    """The tasks of a test that are in the run's chats. A run that stored none may still have its file here."""
    chats = [chat.messages for chat in stored_chats(run)]
    if not chats and (file := run.record().config.get("warm_start_file")) and local_file(file):
        with contextlib.suppress(RewardLabError):  # episodes of another environment, which are recorded by their task
            chats = read_demonstrations(file, spec_of(make_env)).chats
    if not chats:
        return set()
    tasks = _Tasks(make_env, final)
    return {key for chat in chats for key in tasks.of(chat)} & tasks.held_out
