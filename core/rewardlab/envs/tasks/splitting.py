"""Reading tasks once, and dividing them by their content. Neither their order nor their format changes a split."""

import hashlib
import itertools
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewardlab.envs.tasks.cells import is_empty, only_columns
from rewardlab.envs.tasks.column_finding import Hints, columns_named, find_columns, named_columns, system_column
from rewardlab.envs.tasks.columns import Columns
from rewardlab.envs.tasks.split_rule import ENCODER, SplitRule, SplitVersion, is_identifier, text_hash
from rewardlab.envs.tasks.task_set import Lines, TaskSet, TaskSetInfo
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json
from rewardlab.seeds import Split
from rewardlab.tables.rows import Labels, Placed, Row

HEAD_ROWS = 100
MAX_ROWS = 20_000_000
FEWEST_TO_SPLIT = 12
FINAL_SHARE, FEWEST_FINAL, MOST_FINAL = 0.2, 6, 10_000
CHECKPOINT_SHARE, FEWEST_CHECKPOINT, MOST_CHECKPOINT = 0.1, 2, 1000
MOST_LISTED_ANSWERS, LISTED_ANSWER_CHARACTERS, ROWS_PER_LISTED_ANSWER = 100, 60, 4
RAREST_SHARE = 0.02  # of rows may have an answer that no other row has
NAMED_CONFLICTS = 3
_KEY, _EXACT, _DIGEST, _OFFSET, _ANSWER, _LABEL = range(6)

Index = NDArray[np.uint64]  # (rows, 6)


@dataclass(frozen=True)
class Rows:
    name: str
    read: Callable[[], Iterable[Placed]]
    revision: str | None = None
    labels: Labels = ()


@dataclass(frozen=True)
class Reading:
    """How rows become tasks. Where a set of columns is None, it stands for all of them."""

    hints: Hints = field(default_factory=Hints)
    split_on: str | None = None
    split_version: SplitVersion = 2
    readable: frozenset[str] | None = frozenset()  # by rewards and tools, and so kept
    distinguishing: frozenset[str] | None = frozenset()  # they make different tasks of rows with one prompt
    slices: str | None = None  # further columns that are kept
    votes: bool = False  # where rows with one prompt disagree on the answer
    columns: Columns | None = None  # these two are given where a run's file is read again
    rule: SplitRule | None = None


def _filled_in(rows: Sequence[Row]) -> set[str]:
    return {name for row in rows for name in row if not is_empty(row[name])}


def _rule_for(reading: Reading, head: Sequence[Row], file: str, columns: Columns) -> SplitRule:
    if reading.split_on:
        columns = named_columns(head, file, reading.split_on)
    further = reading.distinguishing
    if further:
        further = frozenset(name for row in head for name in row if name in further)
        further = frozenset(name for name in further if not is_identifier(name)) or further
    return SplitRule.for_prompt(reading.split_version, columns, further)


def head_of(rows: Iterable[Placed]) -> list[Row]:
    """Give the first rows, and of the rest each that fills a column for the first time."""
    head: list[Row] = []
    filled: set[str] = set()
    for count, (_, row) in enumerate(itertools.islice(rows, MAX_ROWS)):
        new = () if row.keys() <= filled else [name for name in row.keys() - filled if not is_empty(row[name])]
        if count < HEAD_ROWS or (new and len(head) < 2 * HEAD_ROWS):
            head.append(as_json(row))
        filled.update(new)
    return head


class _Spool:
    """Writes each row to a temporary file, and keeps six numbers of it."""

    def __init__(self, reading: Reading) -> None:
        self.lines = Lines(tempfile.TemporaryFile())  # noqa: SIM115 (it closes the file)
        self._reading, self._size = reading, 0
        self.columns: Columns | None = None
        self.file_columns: list[str] = []
        self.kept: frozenset[str] | None = None
        self.answers: dict[str, int] = {}  # each short one's number, while they are few
        self.unanswered: str | None = None
        self.longest_answer = self.longest_prompt = 0
        self.recased = 0  # answers that stand in their prompt, in other capitals
        self.outvoted = 0
        self.conflicts: list[str] = []

    def read(self, source: Rows) -> Index:
        """Write a source's rows to the file, and give their index, sorted by key."""
        if not (head := head_of(source.read())):
            raise RewardLabError(f"{source.name} holds no tasks.")
        known = self.columns or self._reading.columns
        present = {name for row in head for name in row}
        if known and all(name in present or name.partition(".")[0] in present for name in known.names):
            own = known
        else:
            own = find_columns(head, source.name, self._reading.hints, source.labels)
        if self.columns is None:
            self.columns = own
            self._choose_columns(head, source.name, own)
        renamed = _renaming(own, self.columns, source)
        if self.rule.version > 1:
            renamed |= self._same_system_and_tools(head, own, source.name)
        name = PurePath(source.name).name
        numbers = array("Q")
        for count, (place, row) in enumerate(source.read()):
            if count == MAX_ROWS:
                raise RewardLabError(f"{source.name} has over {MAX_ROWS:,} rows, which is the limit.")
            try:
                row = {renamed.get(k, k): v for k, v in row.items()} if renamed else row
                numbers.extend(self._add(row, self.columns, f"{name}, {place}"))
            except ValueError as error:
                raise RewardLabError(f"{source.name}, {place}: {error}.") from error
        index = np.frombuffer(numbers, np.uint64).reshape(-1, 6)
        return index[np.lexsort((index[:, _DIGEST], index[:, _LABEL], index[:, _EXACT], index[:, _KEY]))]

    def _same_system_and_tools(self, head: Sequence[Row], own: Columns, file: str) -> dict[str, str]:
        """Give the first file's names for these columns. Where one file alone has one, the two ask different things."""
        assert self.columns
        filled = _filled_in(head)
        system = own.system or system_column(filled - {*self.file_columns, *own.names})
        renamed = {}
        for theirs, ours in ((system, self.columns.system), (own.tools, self.columns.tools)):
            if theirs and ours:
                renamed[theirs] = ours
            elif theirs in filled or ours in self._filled:
                raise RewardLabError(
                    f"Only one of the two files of tasks has the column {theirs or ours}, a part of the prompt. "
                    f"Give {file} the same columns as the other."
                )
        return {theirs: ours for theirs, ours in renamed.items() if theirs != ours}

    def _choose_columns(self, head: Sequence[Row], file: str, columns: Columns) -> None:
        self.file_columns = list(dict.fromkeys(name for row in head for name in row))
        self._filled = _filled_in(head)
        self.rule = rule = self._reading.rule or _rule_for(self._reading, head, file, columns)
        self.slices = columns_named(head, file, self._reading.slices) if self._reading.slices else ()
        if self._reading.readable is not None and not rule.with_other_columns:
            own = {*rule.columns, *self.slices, *filter(None, [rule.system])}
            self.kept = self._reading.readable | columns.names | own

    def _add(self, row: Row, columns: Columns, place: str) -> tuple[int, ...]:
        kept = row if self.kept is None else only_columns(row, self.kept)
        digested = row if self.rule.version == 1 else kept
        try:
            digested_text = ENCODER.encode(digested)
        except (ValueError, TypeError):  # NaN, as pandas writes an empty cell
            return self._add(as_json(row), columns, place)
        text = digested_text if digested is kept else ENCODER.encode(kept)
        prompt = "\n".join(message["content"].strip() for message in columns.messages(kept))
        self.longest_prompt = max(self.longest_prompt, len(prompt.encode(errors="replace")))
        content = self.rule.content(kept)
        key, offset = self.rule.content_key(content), self._size
        self._size += self.lines.file.write(
            f'{{"key":"{key:016x}","place":{ENCODER.encode(place)},"row":{text}}}\n'.encode()
        )
        exact = text_hash(content if content.startswith(prompt) else content + prompt)
        answer = columns.answer_of(kept)
        label = text_hash(str(answer).strip().casefold()) if self._reading.votes else 0
        return key, exact, text_hash(digested_text), offset, self._answer_number(answer, prompt, place), label

    def _answer_number(self, answer: Any, content: str, place: str) -> int:
        """Note an answer, and give its number among the short ones. One that cannot be listed has 0."""
        if answer is None:
            self.unanswered = self.unanswered or place
            return 0
        text = str(answer).strip()
        self.longest_answer = max(self.longest_answer, len(text))
        if text not in content and text.casefold() in content.casefold():
            self.recased += 1
        if isinstance(answer, list | dict) or len(text) > LISTED_ANSWER_CHARACTERS:
            return 0
        if len(self.answers) > 10 * MOST_LISTED_ANSWERS:
            return self.answers.get(text, 0)
        return self.answers.setdefault(text, len(self.answers) + 1)

    def few_answers(self, training: Index) -> tuple[str, ...]:
        """List the answers if they are few. Many that come only once suggest that there are more to come."""
        counts = Counter(dict(zip(*np.unique(training[:, _ANSWER], return_counts=True), strict=True)))
        are_few = 1 < len(counts) <= min(MOST_LISTED_ANSWERS, len(training) / ROWS_PER_LISTED_ANSWER)
        if not are_few or 0 in counts or list(counts.values()).count(1) > max(RAREST_SHARE * len(training), 1):
            return ()
        return tuple(sorted(text for text, number in self.answers.items() if number in counts))

    def distinct(self, index: Index) -> Index:
        """Keep one row of each prompt, with the answer that most of them give. Where none has most, keep no row."""
        is_new_prompt = np.r_[True, index[1:, _EXACT] != index[:-1, _EXACT]]
        firsts = np.flatnonzero(is_new_prompt | np.r_[True, index[1:, _LABEL] != index[:-1, _LABEL]])  # of each answer
        votes, starts = np.diff(np.r_[firsts, len(index)]), np.flatnonzero(is_new_prompt[firsts])
        prompts = np.cumsum(is_new_prompt[firsts]) - 1
        leads = votes == np.maximum.reduceat(votes, starts)[prompts]
        wins = leads & (np.add.reduceat(leads.astype(int), starts)[prompts] == 1)
        self.outvoted += int(votes[~wins].sum())
        for offset in np.sort(index[firsts[~wins], _OFFSET])[:NAMED_CONFLICTS]:
            self.conflicts.append(self.lines.task(int(offset)).place)
        return index[firsts[wins]]


def _renaming(own: Columns, wanted: Columns, source: Rows) -> dict[str, str]:
    """Give the names that a file of final tasks has for the first file's columns, where they differ."""
    parts = [(own.prompt, wanted.prompt), (own.options, wanted.options), ((own.answer,), (wanted.answer,))]
    labels = dict(source.labels).get(str(own.answer), wanted.labels) if wanted.labels else own.labels
    has_more = len(own.prompt) > len(wanted.prompt) or len(own.options) > len(wanted.options)
    if has_more or labels != wanted.labels or own.first_option != wanted.first_option:
        raise RewardLabError(
            f"The two files of tasks differ in their columns or labels. Give {source.name} the other's."
        )
    pairs = (pair for theirs, ours in parts for pair in zip(theirs, ours, strict=False))
    return {theirs: ours for theirs, ours in pairs if theirs and ours and theirs != ours}


def _cut(index: Index, share: float, fewest: int, most: int, total: int) -> tuple[Index, Index]:
    """The first keys with all their rows, and the rest."""
    starts = np.flatnonzero(np.r_[True, index[1:, _KEY] != index[:-1, _KEY]])
    at = starts[min(max(round(share * total), fewest), most)]
    return index[:at], index[at:]


def _tasks(index: Index) -> int:
    """Count the different keys in a sorted index."""
    return 1 + int(np.count_nonzero(index[1:, _KEY] != index[:-1, _KEY])) if len(index) else 0


def split_tasks(tasks: Rows | None, final: Rows | None, reading: Reading) -> TaskSet:
    """Divide rows into training, checkpoint and final tasks. With only `final`, or too few, none is for training."""
    spool, sources = _Spool(reading), [each for each in (tasks, final) if each]
    read = [spool.read(source) for source in sources]
    digest = hashlib.sha256(b"/".join(np.sort(each[:, _DIGEST]).astype("<u8").tobytes() for each in read))
    if reading.split_version > 1:  # so that one digest means one split. Names are left out: they may be respelt
        digest.update(b"/".join(each[:, _KEY].astype("<u8").tobytes() for each in read))
    rows = sum(map(len, read))
    read = list(map(spool.distinct, read))
    rest = read[0]
    final_rows = read[-1] if final else None
    if not len(read[-1]):
        raise RewardLabError(f"Every prompt comes with answers that disagree, such as that of {spool.conflicts[-1]}.")
    del read
    if final_rows is not None:
        rest = rest[~np.isin(rest[:, _KEY], final_rows[:, _KEY])]
    total = _tasks(rest)
    if is_split := total >= FEWEST_TO_SPLIT - (0 if final_rows is None else FEWEST_FINAL):
        if final_rows is None:
            final_rows, rest = _cut(rest, FINAL_SHARE, FEWEST_FINAL, MOST_FINAL, total)
        checkpoint, training = _cut(rest, CHECKPOINT_SHARE, FEWEST_CHECKPOINT, MOST_CHECKPOINT, total)
    else:
        if final_rows is None:
            final_rows = rest
        checkpoint = training = rest[:0]
    splits: dict[Split, Index] = {"training": training, "checkpoint": checkpoint, "final": final_rows}
    few_answers = spool.few_answers(training if is_split else final_rows)
    assert spool.columns
    info = TaskSetInfo(
        name=sources[0].name,
        digest=digest.hexdigest()[:16],
        revision=sources[0].revision,
        columns=spool.columns,
        counts={split: len(index) for split, index in splits.items()},
        is_split=is_split,
        has_given_final=final is not None,
        rule=spool.rule,
        final_tasks=_tasks(final_rows),
        repeated=rows - sum(map(len, splits.values())) - spool.outvoted,
        outvoted=spool.outvoted if reading.votes else None,
        conflicts=tuple(spool.conflicts[:NAMED_CONFLICTS]),
        longest_prompt=spool.longest_prompt,
        unanswered=spool.unanswered,
        few_answers=few_answers,
        longest_answer=spool.longest_answer,
        case_matters=spool.recased > rows / 2 and not few_answers,
        slices=spool.slices,
        kept_columns=None if spool.kept is None else tuple(sorted(spool.kept)),
    )
    places = {split: index[:, _OFFSET].copy() for split, index in splits.items()}
    return TaskSet(info, spool.lines, places, spool.file_columns)
