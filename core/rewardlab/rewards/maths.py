"""The reward `math`. math-verify compares expressions, in a worker since sympy can compute without end."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.rewards import graders_v1
from rewardlab.rewards.answers import READ_CHARACTERS, alternatives, answer_text, marked_answers, said
from rewardlab.rewards.equality import plain, unwrapped
from rewardlab.rewards.graders import Grader
from rewardlab.rewards.numbers import bare_number, final_number, only_number
from rewardlab.rewards.reward import RewardInput, Score
from rewardlab.user_code.sending import pool_for
from rewardlab.user_code.worker import Failure

SYMPY_S, LIMIT_S = 5, 30
LONGEST_WORDS = 60  # of an answer with no maths in it

_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mbox)\s*\{([^{}]*)\}")
_WORDS = re.compile(r"\(?[A-J]\)?|(?!(?:sin|cos|tan|log|ln|pi)\b)[^\W\d_]{3,}(?:[ '-][^\W\d_]+)*")
_OPTION = re.compile(r"(?i:(?:option|choice) )?\(?([A-J])(?:[).:](?: (?!or |and ).*)?)?")
_PROSE = re.compile(r"\$|\\\(|\\\[|\n|(?<![\\A-Za-z{])(?!sin|cos|tan|log|ln)[A-Za-z]{2,}:? +[\w\\-]|[0-9] +[A-Za-z]{3}")
_SIGNS = {
    "\\$": "",
    "²": "^2",
    "³": "^3",
    "π": "\\pi ",
    "×": "\\times ",
    "·": "\\cdot ",
    "−": "-",
    "–": "-",
    "∞": "\\infty ",
}


def _final(text: str) -> str:
    """Give the marked answer, or else the whole text, without what is wrapped around it."""
    text = said(text)[-READ_CHARACTERS:]
    *_, span = unwrapped(next(iter(marked_answers(text)), text))
    return span.strip("* ")


def _parsed(text: str) -> list[Any]:
    """math-verify reads LaTeX only between delimiters, which an answer that stands alone has none of."""
    import math_verify

    for sign, latex in _SIGNS.items():
        text = text.replace(sign, latex)
    text = re.sub(r"(?<!\\)sqrt\(([^()]*)\)|√\(([^()]*)\)|√(\w+)", r"\\sqrt{\1\2\3}", text)
    found = [] if _PROSE.search(text) else math_verify.parse(f"${text.removesuffix('.')}$", parsing_timeout=SYMPY_S)
    return list(found or math_verify.parse(text, parsing_timeout=SYMPY_S))


def _is_equal(reply: str, answer: Any) -> bool:
    """math-verify rounds small numbers to nothing, and takes a word for a product. So those are compared here."""
    import math_verify

    given, expected = _final(reply), _final(answer_text(answer))
    words, expected_words = (_TEXT.sub(r"\1", each).strip().removesuffix(".") for each in (given, expected))
    if _WORDS.fullmatch(expected_words):
        return plain(option[1] if (option := _OPTION.fullmatch(words)) else words) == plain(expected_words)
    if plain(given, case_matters=True) == plain(expected, case_matters=True):
        return bool(expected)
    right = only_number(expected)
    is_a_quantity = right and (bare_number(expected) or right.unit)
    if right and is_a_quantity and (found := bare_number(given) or (not _has_maths(given) and final_number(reply))):
        return found.equals(right)
    if right and 0 < abs(right.value) < 1e-3:
        return bool((found := final_number(reply)) and found.equals(right))
    return bool(math_verify.verify(_parsed(expected), _parsed(given), timeout_seconds=SYMPY_S))


def _has_maths(text: str) -> bool:
    return bool(re.search(r"\\[a-z{]|[(\[<>!]|\d, -?\d+$", text))


def math(reply: str, answer: Any) -> bool:
    """Say whether the reply equals a right answer. It sets a signal, and so needs the main thread."""
    return any(_is_equal(reply, each) for each in alternatives(answer))


class _Comparer:
    def __init__(self, texts: object) -> None:
        import math_verify  # noqa: F401 (it loads now, outside the limit on a call)

        logging.getLogger("math_verify").setLevel(logging.CRITICAL)

    def is_right(self, reply: str, answer: Any, version: int) -> bool:
        return graders_v1.math(reply, answer) if version == 1 else math(reply, answer)


@dataclass
class Math(Grader):
    name: str = "math"
    version: int = 2
    is_instant = False
    rows_to_try = 20

    def scores(self, group: Sequence[RewardInput]) -> list[Score]:
        pool = pool_for(_Comparer, (), [], "math-verify")
        asked = [(each.reply, each.answer, self.version) for each in group]
        pending = [pool.start("is_right", *each, limit_s=LIMIT_S, key=repr(each)) for each in asked]
        return [0.0 if isinstance(found := each.result(), Failure) else float(found) for each in pending]

    def own_reply(self, task: RewardInput) -> str:
        return answer_text(next(iter(alternatives(task.answer)), ""))

    def fault(self, task: RewardInput) -> str | None:
        final = _final(self.own_reply(task))
        if not final or (len(final) > LONGEST_WORDS and not re.search(r"[\d$\\]", final)):
            return f"it finds no final answer in {task.answer!r:.60}"
        return None
