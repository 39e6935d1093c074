"""Answering every row of a file once, in order."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rewardlab.envs.tasks.cells import cell
from rewardlab.envs.tasks.column_finding import KNOWN, Hints, find_columns
from rewardlab.envs.tasks.splitting import head_of
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json, read_text
from rewardlab.serving.prompting import Prompting
from rewardlab.tables.delimited import folded
from rewardlab.tables.rows import Placed, Row, read_rows
from rewardlab.words import name_places, plural

if TYPE_CHECKING:
    from rewardlab.serving.answering import RunModel

REPLY, EARLIER_REPLY = "reply", "original_reply"
ROWS_AT_ONCE = 2048


@dataclass
class Prompts:
    """Rows to answer. They are read through first, so that a fault in the last is found before a model is loaded."""

    name: str
    read: Callable[[], Iterable[Placed]]
    prompting: Prompting
    unanswered: dict[str, str] = field(default_factory=dict)  # by place: why
    truncated: int = 0

    def __post_init__(self) -> None:
        self.count, names = 0, dict[str, None]()
        for _, row in self.read():
            self.count += 1
            names |= dict.fromkeys(row)
        if not self.count:
            raise RewardLabError(f"{self.name} holds no rows.")
        self._own_names = self._their_names(head_of(self.read()), list(names))
        self.earlier_reply = next(name for n in itertools.count() if (name := EARLIER_REPLY + "_" * n) not in names)
        self.columns = [*(self.earlier_reply if name == REPLY else name for name in names), REPLY]

    @classmethod
    def in_file(cls, path: Path, prompting: Prompting, sheet: str | None = None) -> "Prompts":
        """A .txt file has one prompt a line."""
        if not path.is_file():
            raise RewardLabError(f"There is no file {path}.")

        def lines() -> Iterator[Placed]:
            numbered = enumerate(read_text(path).split("\n"), start=1)
            return ((f"line {number}", prompting.row_of(line)) for number, line in numbered if line.strip())

        def rows() -> Iterator[Placed]:
            return read_rows(path, KNOWN | set(map(folded, prompting.columns.names)), sheet)

        return cls(str(path), lines if path.suffix.lower() == ".txt" else rows, prompting)

    def _their_names(self, head: Sequence[Row], names: Sequence[str]) -> dict[str, str]:
        """Give the file's name for each column that the run knows by another."""
        columns, by_folded = self.prompting.columns, {folded(name): name for name in names}
        wanted = (*columns.names, *(self.prompting.tasks.info.kept_columns or () if self.prompting.tasks else ()))
        found = {name: by_folded[folded(name)] for name in wanted if name not in names and folded(name) in by_folded}

        def is_there(name: str) -> bool:
            return name in names or name in found or any(cell(row, name) is not None for row in head)

        missing = [name for name in columns.prompt if not is_there(name)]
        missing += columns.options if columns.options and not any(map(is_there, columns.options)) else ()
        if len(columns.shown) == 1 and missing and (guessed := self._prompt_column(head)):
            return found | {missing[0]: guessed}
        if missing:
            has = f"Its first row names: {', '.join(names)[:200]}."
            raise RewardLabError(
                f"{self.name} lacks the column {missing[0]!r}, which the run's prompts come from. {has}"
            )
        return found

    def _prompt_column(self, head: Sequence[Row]) -> str | None:
        """A name that reads like a sentence is the first row of a file with no header."""
        try:
            found = find_columns(head, self.name, Hints(needs_answer=False))
        except RewardLabError:
            return None
        is_a_name = len(found.shown) == 1 and re.fullmatch(r"[\w.-]+( \w+)?", found.prompt[0])
        return found.prompt[0] if is_a_name else None

    def answered(self, model: "RunModel") -> Iterator[Row]:
        """A row that cannot be answered keeps its place, with an empty reply."""
        placed = ((place, as_json(row)) for place, row in self.read())
        while some := list(itertools.islice(placed, ROWS_AT_ONCE)):
            renamed = [row | {ours: cell(row, theirs) for ours, theirs in self._own_names.items()} for _, row in some]
            for (place, row), found in zip(some, model.answer(renamed), strict=True):
                if found.error:
                    self.unanswered[place] = found.error
                self.truncated += found.is_truncated
                kept = {self.earlier_reply if name == REPLY else name: value for name, value in row.items()}
                yield kept | {REPLY: found.reply}
        if len(self.unanswered) == self.count:
            raise RewardLabError(f"No row of {self.name} could be answered. {self._first_failure}")

    @property
    def _first_failure(self) -> str:
        place, why = next(iter(self.unanswered.items()))
        return f"On {place}: {why.rstrip('.')}."

    def remarks(self) -> Iterator[str]:
        if self.earlier_reply in self.columns:
            yield f"The column {REPLY} that was there is now {self.earlier_reply}."
        if self.unanswered:
            places = name_places(list(self.unanswered))
            yield f"{plural(len(self.unanswered), 'row')} got no reply: {places}. {self._first_failure}"
        if self.truncated:
            yield f"Replies that reached the run's limit on their length: {self.truncated:,}."
