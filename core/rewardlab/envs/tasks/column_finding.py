"""Which columns hold the prompt and the answer. The model sees the whole task, or the file is refused."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.messages import as_chat
from rewardlab.envs.adapters.options import listed
from rewardlab.envs.tasks.cells import cell, cell_data, cell_text, is_empty
from rewardlab.envs.tasks.columns import PLACEHOLDER, Columns
from rewardlab.envs.tasks.multiple_choice import MOSTLY, columns_in_series, find_options, ways_to_count
from rewardlab.envs.tasks.split_rule import is_identifier
from rewardlab.errors import RewardLabError, unknown
from rewardlab.labels import option
from rewardlab.rewards.functions import ANSWER_NAMES
from rewardlab.tables.delimited import folded
from rewardlab.tables.rows import Labels, Row

# Later names count only where none of the earlier ones is there.
_PROMPTS = (
    ("prompt", "messages", "conversations", "conversation", "chat", "question", "problem", "query", "instruction"),
    ("input", "text", "task", "message", "sentence", "request", "puzzle", "prompts", "questions", "inputs", "q"),
)
_ANSWERS = (
    ("reward_model.ground_truth",),
    ANSWER_NAMES,
    ("output", "expected_output", "response", "completion", "reference", "result", "category", "intent", "class", "a"),
    ("correct", "answerkey", "answer_key", "correct_option", "correct_choice", "answer_idx", "answer_index", "cop"),
)
_SYSTEM = ("system", "system_prompt")
_TOOLS = ("tools", "functions")
_CONTEXT = ("context", "contexts", "passage", "paragraph", "story", "document", "article", "input")
_MAYBE_CONTEXT = (*_CONTEXT, "text", "sentence", "title")
KNOWN = frozenset(name for names in (*_PROMPTS, *_ANSWERS, _SYSTEM) for name in names if len(name) > 1)
_AN_ID = re.compile(r"(?i)[a-z][\w.-]*[/_#-]\d+|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?=.*[a-f])(?=.*\d)[\da-f]{12,}")
_MEDIA_NAME = re.compile(r"(?:^|_)(?:image|img|picture|photo|figure|video|audio)s?(?:_|\d|$)|^file_?name$")
_MEDIA_FILE = re.compile(
    r"(?i)^data:\w+/|^/9j/|^iVBOR|\.(png|jpe?g|gif|webp|bmp|tiff?|svg|mp[34]|wav|flac|ogg|webm)(\?|$)"
)


@dataclass(frozen=True)
class Hints:
    """What the options, the rewards and the file itself say of its columns."""

    prompt: str | None = None
    answer: str | None = None
    ignore: str | None = None  # columns that are no part of the task
    first_option: str | None = None  # 0 or 1; or text, if an answer is an option's text
    needs_answer: bool = True
    read_by_code: frozenset[str] = frozenset()
    has_own_tools: bool = False
    is_whole: bool = False  # a library has built the prompt, and nothing joins it
    given_to_agent: frozenset[str] = frozenset()  # such columns are the prompt
    fields: tuple[str, ...] = ()  # of the schema, where the answer is an object

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Hints":
        return cls(options.get("prompt"), options.get("answer"), options.get("ignore"), options.get("first_option"))


class _Head:
    """The first rows of a file, and the first in which each column is filled."""

    def __init__(self, rows: Sequence[Row], file: str) -> None:
        self.rows, self.file = rows, file
        self.names = list(dict.fromkeys(name for row in rows for name in row))
        nested = (f"{k}.{inner}" for row in rows for k, v in row.items() if isinstance(v, dict) for inner in v)
        self._by_folded = {folded(name): name for name in [*nested, *self.names]}

    def has(self, name: str) -> str | None:
        return name if name in self.names else self._by_folded.get(folded(name))

    def named(self, name: str) -> str:
        if (found := self.has(name)) is None:
            raise RewardLabError(f"{self.file}: {unknown('column', name, self.names)}")
        return found

    def values(self, column: str) -> list[Any]:
        return [value for row in self.rows if not is_empty(value := cell(row, column))]

    def candidates(self, tiers: Sequence[Sequence[str]], taken: Sequence[str], *, keep_longer: bool) -> list[str]:
        """Give the columns of the first tier that has any.

        Where one column's text stands within another's, as a question does in its prompt, only one of them is kept.
        """
        tiers_found = ([found for name in tier if (found := self.has(name)) and found not in taken] for tier in tiers)
        kept: list[str] = []
        for name in next(filter(None, tiers_found), []):
            pairs = [(other, name) if keep_longer else (name, other) for other in kept]
            if not any(self.holds(*pair) for pair in pairs):
                kept = [*(other for other, pair in zip(kept, pairs, strict=True) if not self.holds(*pair[::-1])), name]
        return kept

    def holds(self, outer: str, inner: str) -> bool:
        rows = [row for row in self.rows if self._words(row, inner)]
        return sum(self._words(row, inner) in self._words(row, outer) for row in rows) >= MOSTLY * len(rows)

    @staticmethod
    def _words(row: Row, column: str) -> str:
        with contextlib.suppress(ValueError):
            if chat := as_chat(cell(row, column)):
                return "\n".join(message["content"] for message in chat)
        return cell_text(cell(row, column))

    def chats(self, column: str) -> list[list[Any]]:
        with contextlib.suppress(ValueError):  # the row is named when it is read
            return [chat for value in self.values(column) if (chat := as_chat(value))]
        return []

    def holds_ids(self, column: str) -> bool:
        values = self.values(column)
        return bool(values) and all(isinstance(each, str) and _AN_ID.fullmatch(each) for each in values)

    def could_be_a_prompt(self, column: str) -> bool:
        """Whether the values look like prompts, for a column whose name says nothing."""
        values = self.values(column)
        is_text = bool(self.chats(column)) or all(isinstance(cell_data({"": each}, ""), str) for each in values)
        is_numbered = all(re.fullmatch(r"[A-Za-z]{0,8}\d+", str(each)) for each in values)
        return is_text and not (is_numbered or is_identifier(column) or self.holds_media(column))

    def holds_media(self, column: str) -> bool:
        for value in self.values(column):
            first = value[0] if isinstance(value, list) else value
            if isinstance(first, dict) and {"bytes", "path"} <= first.keys():
                return True
            is_link = cell_text(first).startswith("http") and "file" not in folded(column)
            if _MEDIA_NAME.search(folded(column)) and (
                isinstance(first, dict) or is_link or _MEDIA_FILE.search(str(first))
            ):
                return True
        return False

    def holds_tools(self, column: str) -> bool:
        listed = (cell_data(row, column) for row in self.rows)
        first = next((each[0] for each in listed if isinstance(each, list) and each), None)
        return isinstance(first, dict) and bool(first.keys() & {"name", "function"})

    def doubt(self, kind: str, found: Sequence[str]) -> str:
        what = (
            f"{' and '.join(found)} could each be"
            if found
            else f"No column of {', '.join(self.names)[:200]} looks like"
        )
        template = (
            f", or write it out with {option(repr('prompt=… {COLUMN} …'))}" if kind == "prompt" and not found else ""
        )
        return f"{self.file}: {what} the {kind}. Name it with {option(f'{kind}=COLUMN')}{template}."


def system_column(names: Iterable[str]) -> str | None:
    return next((name for name in names if folded(name) in _SYSTEM), None)


def named_columns(rows: Sequence[Row], file: str, names: str) -> Columns:
    """Read what the option `prompt` or `split_on` says: a column, several, or a template."""
    head = _Head(rows, file)
    if not head.has(names) and (places := PLACEHOLDER.findall(names)):
        parts = [name for name in places if head.has(name) == name] or [head.named(places[0])]
        template = names.replace("\\n", "\n")
    else:
        parts, template = list(columns_named(rows, file, names)), None
    system = system_column(name for name in head.names if name not in parts)
    return Columns(prompt=tuple(parts), template=template, system=system)


def columns_named(rows: Sequence[Row], file: str, names: str) -> tuple[str, ...]:
    """Give the file's own names for a column, or for several with commas between."""
    head = _Head(rows, file)
    return tuple(head.named(name) for name in ([names] if head.has(names) else listed(names)))


def _guessed_prompt(head: _Head, taken: Sequence[str]) -> list[str]:
    sure = [name for each in _PROMPTS[0] if (name := head.has(each))]
    taken = [*taken, *(name for name in head.names if name not in sure and head.holds_ids(name))]
    parts = head.candidates(_PROMPTS, taken, keep_longer=True)
    if len(parts) > 1:
        raise RewardLabError(head.doubt("prompt", parts))
    unknown_names = (name for name in head.names if name not in taken and folded(name) not in KNOWN)
    parts = parts or [name for name in unknown_names if not (is_identifier(name) or name.startswith("Unnamed: "))]
    if len(parts) != 1 or not (folded(parts[0]) in (*_PROMPTS[0], *_PROMPTS[1]) or head.could_be_a_prompt(parts[0])):
        raise RewardLabError(head.doubt("prompt", []))
    return parts


def _with_context(head: _Head, main: str, others: Sequence[str], hints: Hints) -> tuple[list[str], list[str]]:
    """Give the parts of the prompt, and the columns that may be such. A chat is taken to be whole as it is."""
    apart = [
        name
        for name in others
        if folded(name) in _MAYBE_CONTEXT
        and not (head.holds(main, name) or head.holds(name, main))
        and head.values(name)
    ]
    is_whole = bool(head.chats(main))
    shown = [name for name in apart if folded(name) in _CONTEXT and not is_whole and name not in hints.read_by_code]
    if folded(main) == "instruction" and (more := head.has("input")) in others:  # Alpaca's format
        shown = list(dict.fromkeys([*shown, str(more)]))
    before = [name for name in shown if folded(name) != "input"]
    after = [name for name in shown if name not in before]
    unshown = [name for name in apart if name not in shown]
    return [*before, main, *after], unshown


def _is_begun(head: _Head, prompt: str, answer: str | None, hints: Hints) -> bool:
    """Whether a chat's last assistant message prefills the reply, as in TRL's column `prompt`, or is the answer."""
    if folded(prompt) != "prompt" or not any(chat[-1]["role"] == "assistant" for chat in head.chats(prompt)):
        return False
    if answer is None:
        return not hints.needs_answer
    replies = Columns(prompt=(prompt,))
    said = [(replies.answer_of(row), cell_text(cell(row, answer))) for row in head.rows]
    return not all(right in reply for reply, right in said if reply is not None)


def _answer(
    head: _Head, answers: Sequence[str], options: Sequence[str], labels: Labels, hints: Hints
) -> dict[str, Any]:
    """Give the fields of `Columns` that say how the answer is read."""
    has_objects = len(answers) == 1 and any("{" in cell_text(each) for each in head.values(answers[0]))
    if hints.fields and not (hints.answer or has_objects) and (fields := [f for f in hints.fields if f in head.names]):
        return {"answer_fields": tuple(fields)}
    if len(answers) != 1:
        return {"answer_doubt": head.doubt("answer", answers)}
    answer = answers[0]
    names = dict(labels).get(answer, ())
    if not options or (names and not all(name.isdigit() for name in names)):
        return {"answer": answer, "labels": names}
    if names or hints.first_option:
        first_option = None if hints.first_option == "text" else int(hints.first_option or 0)
        return {"answer": answer, "first_option": first_option}
    if len(ways := ways_to_count(head.rows, options, answer)) > 1:
        told = " or ".join(option(f"first_option={'text' if each is None else each}") for each in ways)
        return {"answer_doubt": f"{head.file}: it is not clear which option a number in {answer} names. Add {told}."}
    return {"answer": answer, "first_option": ways[0]}


def find_columns(rows: Sequence[Row], file: str, hints: Hints, labels: Labels = ()) -> Columns:
    head = _Head(rows, file)
    ignored = [name for each in listed(hints.ignore or "") if (name := head.has(each))]
    named_answer = [head.named(hints.answer)] if hints.answer else []
    in_series = columns_in_series(head.names)
    given = named_columns(rows, file, hints.prompt) if hints.prompt else None
    answer_names = {*named_answer, *ignored, *_SYSTEM, *(name for tier in _ANSWERS for name in tier if len(name) > 1)}
    taken = [name for name in head.names if name in hints.given_to_agent - answer_names and not is_identifier(name)]
    if taken and not given:
        given = Columns(prompt=tuple(taken))
    parts = list(given.prompt) if given else _guessed_prompt(head, [*ignored, *named_answer, *in_series, *hints.fields])
    answers = named_answer or head.candidates(_ANSWERS, [*parts, *ignored, *in_series], keep_longer=False)
    others = [name for name in head.names if name not in (*parts, *answers, *ignored)]
    only_answer = answers[0] if len(answers) == 1 else None
    if given and hints.is_whole:
        return given.model_copy(update={"answer": only_answer})
    if media := next((name for name in others if head.holds_media(name)), None):
        advice = f"If the tasks can be done without, add {option(f'ignore={media}')}."
        raise RewardLabError(f"{file} has images or other media in {media}, and a model here reads only text. {advice}")

    template = given.template if given else None
    options = find_options(rows, others if template else [*parts[1:], *others], only_answer)
    parts = [name for name in parts if name not in options]
    unshown: list[str] = []
    if not given:
        parts, unshown = _with_context(head, parts[0], others, hints)
    of_the_answer = _answer(head, answers, options, labels, hints)
    tools = (name for name in others if folded(name) in _TOOLS and not hints.has_own_tools and head.holds_tools(name))
    return Columns(
        prompt=tuple(parts),
        template=template,
        system=system_column(others),
        options=tuple(options),
        tools=next(tools, None),
        is_begun=_is_begun(head, parts[0], of_the_answer.get("answer"), hints),
        reads_templates=True,
        unshown=tuple(unshown),
        **of_the_answer,
    )
