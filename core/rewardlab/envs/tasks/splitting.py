"""Reading tasks once, and dividing them by their content. Neither their order nor their format changes a split."""

import hashlib
import itertools
import json
import re
import tempfile
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewardlab.envs.contract import Message
from rewardlab.envs.tasks.columns import Columns, find_columns
from rewardlab.envs.tasks.rows import Placed, Row
from rewardlab.envs.tasks.task_set import About, TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json
from rewardlab.seeds import Split

HEAD_ROWS = 100
MAX_ROWS = 20_000_000
FEWEST_TO_SPLIT = 12
FINAL_SHARE, FEWEST_FINAL, MOST_FINAL = 0.2, 6, 10_000
CHECKPOINT_SHARE, FEWEST_CHECKPOINT, MOST_CHECKPOINT = 0.1, 2, 1000
MOST_LISTED_ANSWERS, LISTED_ANSWER_CHARACTERS, ROWS_PER_LISTED_ANSWER = 100, 60, 4
_IDENTIFIER = re.compile(r"(?i)(^|_)(id|idx|index|uid|uuid)$")
_DIGIT = re.compile(r"\d")
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)
_KEY, _EXACT, _DIGEST, _OFFSET, _ANSWER = range(5)

Index = NDArray[np.uint64]  # (rows, 5)


@dataclass(frozen=True)
class Rows:
    name: str
    rows: Iterable[Placed]
    revision: str | None = None


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def _content(messages: Sequence[Message], row: Row, columns: Columns, keyed_by_columns: bool) -> str:
    text = "\n".join(message["content"].strip() for message in messages)
    others = (
        {k: v for k, v in row.items() if k not in columns.prompt and not _IDENTIFIER.search(k)}
        if keyed_by_columns
        else {}
    )
    return f"{text}\n{_ENCODER.encode(others)}" if others else text


def content_key(content: str) -> int:
    return _hash(" ".join(unicodedata.normalize("NFKC", content).casefold().split()))


def key_of(row: Row, about: About) -> str:
    return f"{content_key(_content(about.columns.messages(row), row, about.columns, about.keyed_by_columns)):016x}"


class _Spool:
    """Writes each row to a temporary file, and keeps five numbers of it."""

    def __init__(self, keyed_by_columns: bool, prompt: str | None, answer: str | None) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (the task set closes it)
        self._keyed_by_columns, self._named, self._size = keyed_by_columns, (prompt, answer), 0
        self.columns: Columns | None = None
        self.answers: dict[str, int] = {}  # each short one's number, while they are few
        self.unanswered: str | None = None
        self.unnumbered: str | None = None
        self.longest_answer = 0
        self.recased = 0  # answers that stand in their prompt, in other capitals

    def read(self, source: Rows) -> Index:
        """Sorted by key."""
        rows, numbers = iter(source.rows), array("Q")
        if not (head := list(itertools.islice(rows, HEAD_ROWS))):
            raise RewardLabError(f"{source.name} holds no tasks.")
        own = find_columns([as_json(row) for _, row in head], source.name, *self._named)
        self.columns = self.columns or own
        renamed = dict(zip((*own.prompt, own.answer), (*self.columns.prompt, self.columns.answer), strict=False))
        for count, (place, row) in enumerate(itertools.chain(head, rows)):
            if count == MAX_ROWS:
                raise RewardLabError(f"{source.name} has over {MAX_ROWS:,} rows, which is the limit.")
            try:
                row = row if own == self.columns else {renamed.get(k) or k: v for k, v in row.items()}
                numbers.extend(self._add(row, self.columns, f"{source.name}, {place}"))
            except ValueError as error:
                raise RewardLabError(f"{source.name}, {place}: {error}.") from error
        index = np.frombuffer(numbers, np.uint64).reshape(-1, 5)
        return index[np.lexsort((index[:, _DIGEST], index[:, _EXACT], index[:, _KEY]))]

    def _add(self, row: Row, columns: Columns, place: str) -> tuple[int, ...]:
        try:
            text = _ENCODER.encode(row)
        except (ValueError, TypeError):  # NaN, as pandas writes an empty cell
            text = _ENCODER.encode(row := as_json(row))
        content = _content(columns.messages(row), row, columns, self._keyed_by_columns)
        key, offset = content_key(content), self._size
        self._size += self.file.write(f'{{"key":"{key:016x}","row":{text}}}\n'.encode())
        return key, _hash(content), _hash(text), offset, self._answer_number(columns.answer_of(row), content, place)

    def _answer_number(self, answer: Any, content: str, place: str) -> int:
        """0 for one that cannot be listed."""
        if answer is None:
            self.unanswered = self.unanswered or place
            return 0
        text = str(answer).strip()
        self.unnumbered = self.unnumbered or (None if _DIGIT.search(text) else f"{place} has the answer {text[:40]!r}")
        self.longest_answer = max(self.longest_answer, len(text))
        self.recased += text not in content and text.casefold() in content.casefold()
        if isinstance(answer, list | dict) or len(text) > LISTED_ANSWER_CHARACTERS:
            return 0
        if len(self.answers) > 10 * MOST_LISTED_ANSWERS:
            return self.answers.get(text, 0)
        return self.answers.setdefault(text, len(self.answers) + 1)

    def few_answers(self, training: Index) -> tuple[str, ...]:
        """An answer that comes once suggests that there are more to come."""
        counts = Counter(dict(zip(*np.unique(training[:, _ANSWER], return_counts=True), strict=True)))
        are_few = 1 < len(counts) <= min(MOST_LISTED_ANSWERS, len(training) / ROWS_PER_LISTED_ANSWER)
        if not are_few or 0 in counts or min(counts.values()) == 1:
            return ()
        return tuple(sorted(text for text, number in self.answers.items() if number in counts))


def _distinct(index: Index) -> Index:
    return index[np.r_[True, index[1:, _EXACT] != index[:-1, _EXACT]]]


def _cut(index: Index, share: float, fewest: int, most: int, total: int) -> tuple[Index, Index]:
    """The first keys with all their rows, and the rest."""
    starts = np.flatnonzero(np.r_[True, index[1:, _KEY] != index[:-1, _KEY]])
    at = starts[min(max(round(share * total), fewest), most)]
    return index[:at], index[at:]


def _tasks(index: Index) -> int:
    return int(np.count_nonzero(index[1:, _KEY] != index[:-1, _KEY])) + bool(len(index))


def split_tasks(
    tasks: Rows | None,
    final: Rows | None,
    prompt: str | None = None,
    answer: str | None = None,
    *,
    keyed_by_columns: bool = False,
) -> TaskSet:
    """With only `final`, or too few rows, nothing is left to train on."""
    spool, sources = _Spool(keyed_by_columns, prompt, answer), [each for each in (tasks, final) if each]
    read = [spool.read(source) for source in sources]
    digest = hashlib.sha256(b"/".join(np.sort(each[:, _DIGEST]).astype("<u8").tobytes() for each in read)).hexdigest()
    rows, rest, held = sum(map(len, read)), _distinct(read[0]), _distinct(read[-1]) if final else None
    del read
    if held is not None:
        rest = rest[~np.isin(rest[:, _KEY], held[:, _KEY])]
    total = _tasks(rest)
    if is_split := total >= FEWEST_TO_SPLIT - (0 if held is None else FEWEST_FINAL):
        if held is None:
            held, rest = _cut(rest, FINAL_SHARE, FEWEST_FINAL, MOST_FINAL, total)
        checkpoint, training = _cut(rest, CHECKPOINT_SHARE, FEWEST_CHECKPOINT, MOST_CHECKPOINT, total)
    else:
        held, checkpoint, training = rest if held is None else held, rest[:0], rest[:0]
    splits: dict[Split, Index] = {"training": training, "checkpoint": checkpoint, "final": held}
    few_answers = spool.few_answers(training if is_split else held)
    assert spool.columns
    about = About(
        name=sources[0].name,
        digest=digest[:16],
        revision=sources[0].revision,
        columns=spool.columns,
        counts={split: len(index) for split, index in splits.items()},
        is_split=is_split,
        has_given_final=final is not None,
        keyed_by_columns=keyed_by_columns,
        final_tasks=_tasks(held),
        repeated=rows - sum(map(len, splits.values())),
        unanswered=spool.unanswered,
        unnumbered=spool.unnumbered,
        few_answers=few_answers,
        longest_answer=spool.longest_answer,
        case_matters=spool.recased > rows / 2 and not few_answers,
    )
    return TaskSet(about, spool.file, {split: index[:, _OFFSET].copy() for split, index in splits.items()})
