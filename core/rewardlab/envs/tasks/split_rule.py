"""Which rows are the same task. A task's key decides its split, so rows with one key are always on one side."""

import hashlib
import json
import re
import unicodedata
from typing import Literal

from pydantic import BaseModel

from rewardlab.chat.messages import as_chat
from rewardlab.envs.tasks.cells import cell, cell_text
from rewardlab.envs.tasks.columns import Columns
from rewardlab.tables.rows import Row

SplitVersion = Literal[1, 2]

LONGEST_PUNCTUATION = 4  # more marks in a row are a drawing or an expression, such as a maze or nested brackets
_PUNCTUATION = re.compile(r"""(?:[.,;:!?'"‘’“”„«»¿¡。、·()\[\]{}*_`~#/–—-]\s*)+""")
_SPACE_BESIDE_A_LETTER = re.compile(r" (?=[^\W\d])|(?<=[^\W\d]) ")
_IDENTIFIER = re.compile(r"(?i)(^|_)(id|idx|index|uid|uuid)$")
ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())


def is_identifier(column: str) -> bool:
    return bool(_IDENTIFIER.search(column))


def _meaningful_marks(run: re.Match[str]) -> str:
    """Of a run of punctuation, what tells 3.5 from 35, 3 * 4 from 3 - 4, and -1 from 1."""
    marks = "".join(run[0].split())
    if len(marks) > LONGEST_PUNCTUATION and marks.strip(".!?"):
        return run[0]
    if not run.string[run.end() : run.end() + 1].isdigit():
        return " "
    before = run.string[max(run.start() - 2, 0) : run.start()]
    ends_a_clause = marks in ",.;:!?" and run[0][-1].isspace()
    if before.rstrip()[-1:].isdigit() and not ends_a_clause:
        return marks
    begins_a_number = run[0][-1] in "-." and not (len(run[0]) == 1 and before[-1:].isalpha())
    return f" {run[0][-1]}" if begins_a_number else " "


def words_of(text: str) -> list[str]:
    """The text without its capitals and the punctuation of prose."""
    return _PUNCTUATION.sub(_meaningful_marks, unicodedata.normalize("NFKC", text).casefold()).split()


def prompt_text(row: Row, column: str) -> str:
    """A cell as a part of a prompt. A chat loses its last replies, which are the answer."""
    if not (chat := as_chat(value := cell(row, column))):
        return cell_text(value)
    while chat and chat[-1]["role"] == "assistant":
        chat.pop()
    return "\n".join(message["content"] for message in chat)


def last_request(row: Row, column: str) -> str:
    """A cell's text or, of a chat, the last that the user says."""
    if not (chat := as_chat(value := cell(row, column))):
        return cell_text(value)
    return next((message["content"] for message in reversed(chat) if message["role"] == "user"), "")


class SplitRule(BaseModel, frozen=True):
    """How a row's key is computed.

    Version 2 reads a row's own cells, so a template or an instruction moves no row to another side.
    Version 1 reads the prompt as it is rendered, and minds its punctuation. A run keeps the rule that it began with.
    """

    version: SplitVersion = 2
    columns: tuple[str, ...]
    with_other_columns: bool = False  # every other column counts too, unless it is an id
    template: str | None = None  # version 1 only
    system: str | None = None  # version 1 only

    @classmethod
    def for_prompt(cls, version: SplitVersion, prompt: Columns, further: frozenset[str] | None) -> "SplitRule":
        """Give a prompt's rule. `further` are the columns that tell apart rows with one prompt; None stands for all."""
        if version == 1:
            rendering = {"columns": prompt.prompt, "template": prompt.template, "system": prompt.system}
            return cls.model_validate({"version": 1, "with_other_columns": further is None, **rendering})
        columns = {*prompt.shown, *filter(None, [prompt.system]), *(further or ())}
        return cls(columns=tuple(sorted(columns)), with_other_columns=further is None)

    @property
    def as_option(self) -> str:
        """The value of the option `split_on` that gives this rule."""
        return self.template or ",".join(self.columns)

    def content(self, row: Row) -> str:
        others = [name for name in row if self.with_other_columns and name not in self.columns]
        others = [name for name in others if not is_identifier(name)]
        if self.version == 1:
            messages = Columns(prompt=self.columns, template=self.template, system=self.system).messages(row)
            text = "\n".join(message["content"].strip() for message in messages)
            return f"{text}\n{ENCODER.encode({name: row[name] for name in others})}" if others else text
        cells = (
            prompt_text(row, name) if name in self.columns else cell_text(row[name])
            for name in sorted([*self.columns, *others])
        )
        return "\n".join(cells)

    def content_key(self, content: str) -> int:
        if self.version == 1:
            return text_hash(" ".join(unicodedata.normalize("NFKC", content).casefold().split()))
        return text_hash(_SPACE_BESIDE_A_LETTER.sub("", " ".join(words_of(content))))

    def key(self, row: Row) -> str:
        return f"{self.content_key(self.content(row)):016x}"
