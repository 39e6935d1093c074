"""What `--warm-start-file` holds: episodes of this environment, or chats to imitate."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from rewardlab import seeds
from rewardlab.chat.messages import as_chat
from rewardlab.envs.contract import EnvSpec, Message
from rewardlab.envs.tasks.cells import cell
from rewardlab.envs.tasks.column_finding import KNOWN, Hints, find_columns
from rewardlab.envs.tasks.splitting import HEAD_ROWS
from rewardlab.episode import Episode, first_fault
from rewardlab.errors import RewardLabError
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder, find_run, folder_with
from rewardlab.tables.rows import Placed, read_rows

MOST_CHATS = 20_000  # far more than a warm start reaches


Chat = list[Message]


@dataclass
class Demonstrations:
    episodes: list[Episode] = field(default_factory=list)
    chats: list[Chat] = field(default_factory=list)


def collection_named(path: str) -> RunFolder | None:
    """The collection that the setting names, by its folder or its file of episodes."""
    file = Path(path).expanduser()
    found = folder_with(names.RUN, file.parent if file.name == names.COLLECTED_EPISODES else path)
    return RunFolder(found) if found else None


def read_demonstrations(path: str, spec: EnvSpec) -> Demonstrations:
    """Read the episodes or chats in a file, or in a collection's folder."""
    file = Path(path).expanduser()
    is_run = file.is_dir() or not (file.suffix or file.exists())
    rows = read_rows(find_run(path) / names.COLLECTED_EPISODES if is_run else file, KNOWN)
    if not (head := list(itertools.islice(rows, HEAD_ROWS))):
        raise RewardLabError(f"The warm start file {path} holds no episodes and no chats.")
    if {"seed", "steps", "total_reward"} & head[0][1].keys() and not KNOWN & head[0][1].keys() - {"task"}:
        return Demonstrations(episodes=list(_episodes(path, itertools.chain(head, rows), spec)))
    return Demonstrations(chats=list(itertools.islice(_chats(path, head, rows), MOST_CHATS)))


def _episodes(path: str, rows: Iterator[Placed], spec: EnvSpec) -> Iterator[Episode]:
    if not spec.seeded:
        raise RewardLabError(f"Episodes from a file are replayed, which {spec.id} cannot do: it ignores seeds.")
    for place, row in rows:
        try:
            episode = Episode.from_dict(row)
        except ValidationError as error:
            raise RewardLabError(f"{path}, {place}, is not an episode ({first_fault(error)}).") from error
        if episode.env not in (None, spec.id):
            raise RewardLabError(f"{path} holds episodes of {episode.env}, but this run trains on {spec.id}.")
        if seeds.split_of(episode.seed) != "training":
            raise RewardLabError(f"{path} holds seed {episode.seed}, which is held out and must not be trained on.")
        yield episode


def _chats(path: str, head: list[Placed], rest: Iterator[Placed]) -> Iterator[Chat]:
    """Read rows that hold whole conversations, or prompts with their completions."""
    said = next((name for name in ("completion", "response", "output") if name in head[0][1]), None)
    try:
        columns = find_columns([row for _, row in head], path, Hints(answer=said))
    except RewardLabError as error:
        raise RewardLabError(
            f"{path} should hold episodes, messages, or a prompt and a completion in each row."
        ) from error
    for place, row in itertools.chain(head, rest):
        try:
            if not (chat := columns.chat(row)) or not any(each["role"] == "assistant" for each in chat[-1:]):
                answer = columns.answer and cell(row, columns.answer)
                if answer in (None, ""):
                    raise ValueError("it does not end with the assistant's reply")
                chat = [*columns.messages(row), *(as_chat(answer) or [{"role": "assistant", "content": str(answer)}])]
        except ValueError as error:
            raise RewardLabError(f"{path}, {place}: {error}.") from error
        yield chat
