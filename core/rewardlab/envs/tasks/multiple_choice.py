"""The options of a multiple choice: finding their columns, and which option an answer names."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rewardlab.envs.tasks.cells import cell, cell_data, cell_text, is_empty
from rewardlab.rewards.equality import plain
from rewardlab.tables.delimited import folded
from rewardlab.tables.rows import Row

_LISTING = ("choices", "options", "endings", "answer_choices", "answer_options", "alternatives", "candidates")
_ONE_OF_SEVERAL = re.compile(r"(?:(option|choice|alternative|ending|opt|op|answer|ans|sol)[_.]?)?\(?([a-j]|\d)[).]?")
_SURELY_OPTIONS = ("option", "choice", "alternative", "ending")
MOSTLY = 0.8  # of rows; the rest may be mistakes, which are named later

Options = dict[str, str]  # letter -> text


def options_of(row: Row, columns: Sequence[str]) -> Options:
    """Read a row's options from a column each, or from one that lists them, also in ARC's shape."""
    if len(columns) > 1:
        lettered = zip(string.ascii_uppercase, (cell(row, name) for name in columns), strict=False)
        return {letter: cell_text(value) for letter, value in lettered if not is_empty(value)}
    listed = cell_data(row, columns[0])
    if isinstance(listed, dict) and isinstance(listed.get("text"), list):
        listed = dict(zip(listed.get("label") or string.ascii_uppercase, listed["text"], strict=False))
    if isinstance(listed, list) and all(isinstance(each, dict) and "text" in each for each in listed):
        listed = {
            each.get("label") or letter: each["text"]
            for letter, each in zip(string.ascii_uppercase, listed, strict=False)
        }
    if isinstance(listed, list) and len(listed) <= len(string.ascii_uppercase):
        listed = dict(zip(string.ascii_uppercase, listed, strict=False))
    if not isinstance(listed, dict) or any(len(str(label)) > 1 for label in listed):
        return {}
    options = {str(label): cell_text(text) for label, text in listed.items() if text is not None}
    own_labels = [re.match(rf"(?i)\(?{re.escape(label)} ?[).:]\s*", text) for label, text in options.items()]
    if all(own_labels):  # as in "A) 12"
        return {
            label: text[found.end() :]
            for (label, text), found in zip(options.items(), own_labels, strict=True)
            if found
        }
    return options


def letter_named(answer: Any, options: Options) -> str | None:
    text = plain(cell_text(answer)).removeprefix("option").removeprefix("choice").strip("_ ")
    return next((letter for letter in options if letter.casefold() == text), None)


def letter_of_text(answer: Any, options: Options) -> str | None:
    text = plain(cell_text(answer))
    return next((letter for letter, each in options.items() if plain(each) == text), None)


def letter_counted(answer: Any, options: Options, first: int) -> str | None:
    number = re.fullmatch(r"(\d\d?)(\.0)?", cell_text(answer).strip())
    return list(options)[int(number[1]) - first] if number and 0 <= int(number[1]) - first < len(options) else None


def _share(rows: Sequence[Row], columns: Sequence[str], answer: str, letter: Any, *arguments: int) -> float:
    answered = [row for row in rows if not is_empty(cell(row, answer))]
    named = [letter(cell(row, answer), options_of(row, columns), *arguments) is not None for row in answered]
    return sum(named) / max(len(named), 1)


def _series(names: Sequence[str]) -> dict[str, list[str]]:
    """Give runs of columns such as A, B, C or option1, option2, by what they begin with."""
    marked: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if (found := _ONE_OF_SEVERAL.fullmatch(folded(name))) and (found[1] or found[2].isalpha()):
            marked[found[1] or ""][found[2]] = name
    runs = {}
    for prefix, by_mark in marked.items():
        marks = "".join(sorted(by_mark))
        if len(marks) > 1 and any(
            each.startswith(marks) for each in (string.ascii_lowercase, string.digits, "123456789")
        ):
            runs[prefix] = [by_mark[mark] for mark in marks]
    return runs


def columns_in_series(names: Sequence[str]) -> list[str]:
    return [name for series in _series(names).values() for name in series]


def find_options(rows: Sequence[Row], names: Sequence[str], answer: str | None) -> list[str]:
    """Give the columns that hold a multiple choice's options, if there are any.

    Columns a and b may be operands, and answer1 and answer2 both right. They count if the answers name them.
    """
    for name in names:
        if folded(name) in _LISTING and any(len(options_of(row, [name])) > 1 for row in rows):
            return [name]
    for prefix, series in _series(names).items():
        if prefix in _SURELY_OPTIONS or (not prefix and len(series) > 2 and all(name[:1].isupper() for name in series)):
            return series
        if answer and _share(rows, series, answer, letter_named) > MOSTLY:
            return series
        if answer and prefix and max(_share(rows, series, answer, letter_counted, first) for first in (0, 1)) == 1:
            return series
        if answer and not prefix and len(series) > 2 and _share(rows, series, answer, letter_of_text) == 1:
            return series
    return []


def ways_to_count(rows: Sequence[Row], columns: Sequence[str], answer: str) -> list[int | None]:
    """Give each way in which all answers can be read: as an option's number, from 0 or from 1, or else None."""
    if _share(rows, columns, answer, letter_named) > MOSTLY:
        return [None]
    ways: list[int | None] = [first for first in (0, 1) if _share(rows, columns, answer, letter_counted, first) == 1]
    if len(ways) > 1 and len(columns) > 1 and (first := folded(columns[0])[-1]).isdigit():
        ways = [int(first)]
    return [*ways, None] if not ways or _share(rows, columns, answer, letter_of_text) == 1 else ways


def are_shown(options: Options, prompt: str) -> bool:
    return all(
        re.search(rf"(?i)\b{re.escape(letter)}\W{{1,4}}{re.escape(text)}", prompt) for letter, text in options.items()
    )
