"""Reading the one number that a text gives, as a careful person would."""

import math
import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from rewardlab.rewards.answers import READ_CHARACTERS, marked_answers, said

MOST_DIGITS, LARGEST_POWER = 200, 400

_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_UNITS = {  # spellings -> what is measured, and the size in its usual unit
    "mm|millimet(?:er|re)s?": ("length", Fraction(1, 1000)),
    "cm|centimet(?:er|re)s?": ("length", Fraction(1, 100)),
    "km|kilomet(?:er|re)s?": ("length", Fraction(1000)),
    "m|met(?:er|re)s?": ("length", Fraction(1)),
    "inch(?:es)?": ("length", Fraction("0.0254")),
    "ft|feet|foot": ("length", Fraction("0.3048")),
    "miles?": ("length", Fraction("1609.344")),
    "mg|milligrams?": ("mass", Fraction(1, 1000)),
    "kg|kilograms?": ("mass", Fraction(1000)),
    "g|grams?": ("mass", Fraction(1)),
    "m[lL]|millilit(?:er|re)s?": ("volume", Fraction(1, 1000)),
    "[lL]|lit(?:er|re)s?": ("volume", Fraction(1)),
    "s|sec(?:ond)?s?": ("time", Fraction(1)),
    "min(?:ute)?s?": ("time", Fraction(60)),
    "h|hrs?|hours?": ("time", Fraction(3600)),
    "days?": ("time", Fraction(86_400)),
}
_UNIT = re.compile(rf" ?(square |cubic )?(?:{'|'.join(f'({each})' for each in _UNITS)})(?:\^?([23]))?(?![\w/]| per\b)")

_DIGITS = (
    r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?: \d{3})+|(?:'\d{3})+)(?!\d|/\d)(?:\.\d+)?"  # 1,234.5 and 1,00,000
    r"|[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,}(?!\d))"  # 1.234,5
    r"|\d+[.,]\d+|\d+|\.\d+)"
)
_SPACED_WITH_COMMA = r"[1-9]\d{0,2}(?: \d{3})+,\d+"
_NUMBER = re.compile(
    r"(?:(?<![\w)\]])(?P<sign>-)|(?<![A-Za-z\d_^]))(?<![\d][.,])(?<!\^-)"
    rf"(?:(?P<whole>\d+) (?=\d+/\d))?(?P<digits>{_SPACED_WITH_COMMA}|{_DIGITS})(?: ?/ ?(?P<divisor>{_DIGITS}))?"
    r"(?:[eE](?P<e>[+-]?\d+)\b| ?\* ?10\^(?P<ten>-?\d+)|\^(?P<power>-?\d+))?"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?(?P<percent> ?(?:%|per ?cent\b))?"
)
# What makes a number a part of something else: a formula, a time, a date, a range, a version, or a hedge.
_GOES_ON = re.compile(
    r" ?(?:[+*/^±]|-(?= ?[\d(\\])|(?:or|to) -?\d|\\(?:pi|sqrt|frac|pm)|[π√])|[:.,]\d|\(|[a-dijnprtx-z]\b"
)
_LEADS_IN = re.compile(r"(?:(?:[\d)]|\b[a-z]) ?[-+*/^±] ?\(?|\d[:.,]|\d (?:or|to) |(?:√|\\[a-z]+) ?[({\[]?|\}\{|\^\()$")
_BOLD = re.compile(r"\*\*(?=[^\w\s]*\d)([^*\n]{1,40})\*\*")
_REWRITES = (
    (r"\\(?:text|textbf|mathrm|mathbf|mbox|operatorname)\s*\{([^{}]*)\}", r" \1"),
    (r"\{,\}", ","),
    (r"\\[!]|\\left|\\right|\\[()\[\]]|\^\{?\\circ\}?|\\?[$€£¥₹]|\b(?:USD|EUR|GBP|Rs\.?) ?(?=\d)", ""),
    (r"\\[,; ]|~", " "),
    (r"\\%", "%"),
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (r"\*\*+|__+|`|(?<![\d) ])\*(?=\d)|(?<=\d)\*(?![\d(]| [\d(])|(?<= )\*(?=\d+\*)|(?<!\w)_(?=\d)", ""),
    (r"\\times|\\cdot|[×·]|(?<=\d) ?[xX] ?(?=\d)", "*"),
    (r"\\approx|≈", "="),
    (r"\^\{(-?\d+)\}|\^\((-?\d+)\)", r"^\1\2"),
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\s*\{(-?[\d.,]+)\}\s*\{([\d.,]+)\}|\\[dt]?frac\s*(\d)(\d)", r"\1\3/\2\4"),
    (r"(?<=\d) and (?=\d+/\d)", " "),
    (r"[ \t]+", " "),
)
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_TYPOGRAPHY = str.maketrans("−–‐‑÷⁄’", "----//'")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Number:
    value: Fraction
    is_percent: bool = False
    unit: tuple[str, Fraction] | None = None
    digits: str = ""  # as they were written

    @property
    def has_decimal_comma(self) -> bool:
        return _decimal_mark(self.digits) == ","

    @property
    def is_ambiguous(self) -> bool:
        """Where commas mark decimals, 1,125 and 1.125 can each be read in two ways."""
        return bool(_AMBIGUOUS.fullmatch(self.digits))

    def equals(self, other: "Number") -> bool:
        if self.unit and other.unit:
            return self.unit[0] == other.unit[0] and _close(self.value * self.unit[1], other.value * other.unit[1])
        first, second = (each.value / 100 if each.is_percent else each.value for each in (self, other))
        return _close(self.value, other.value) or (first.denominator > 1 and _close(first, second))


def _close(first: Fraction, second: Fraction) -> bool:
    """1/3 equals 0.333333, and a float's last bits do not count. Whole numbers of any size must match."""
    if first.denominator == second.denominator == 1:
        return first == second
    recurs = any(pow(10, LARGEST_POWER, each.denominator) for each in (first, second))
    are_fractions = all(pow(10, LARGEST_POWER, each.denominator) for each in (first, second))
    slack = min(abs(second), Fraction(1)) / 100_000 if recurs and not are_fractions else abs(second) / 10**14
    return abs(first - second) <= slack


def _in_plain_signs(text: str) -> str:
    text = _SUPERSCRIPT.sub(lambda power: f"^{power[0]}", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text.strip()


def _decimal_mark(digits: str) -> str:
    has_point_groups = digits.count(".") > 1 or 0 <= digits.find(".") < digits.find(",")
    has_comma_groups = re.fullmatch(r"[1-9]\d{0,2}(,\d\d)*(,\d{3})+(\.\d+)?", digits)
    return "," if has_point_groups or ("," in digits and not has_comma_groups) else "."


def _value_of(digits: str) -> Fraction:
    mark = _decimal_mark(digits)
    return Fraction(re.sub(rf"[^\d{mark}]", "", digits).replace(mark, "."))


def _number(found: re.Match[str]) -> Number | None:
    """Read a match as a number. None if it is a part of something that is not one number."""
    text, exponent = found.string, int((found["e"] or found["ten"] or found["power"] or "0")[:6])
    if _GOES_ON.match(text, found.end()) or _LEADS_IN.search(text[max(found.start() - 12, 0) : found.start()]):
        return None
    if len(found[0]) > MOST_DIGITS or abs(exponent) > LARGEST_POWER:
        return None
    try:
        value, divisor = _value_of(found["digits"]), _value_of(found["divisor"] or "1")
        if not found["power"]:
            value = value / divisor * Fraction(10) ** exponent
        else:
            value = value / divisor**exponent if found["divisor"] else value**exponent
    except ZeroDivisionError:
        return None
    value = (value + int(found["whole"] or 0)) * _SCALES.get(found["scale"], 1)
    return Number(-value if found["sign"] else value, bool(found["percent"]), _unit(text, found.end()), found["digits"])


def _unit(text: str, at: int) -> tuple[str, Fraction] | None:
    if not (found := _UNIT.match(text, at)):
        return None
    word, *names, raised = found.groups()
    measure, size = next(unit for name, unit in zip(names, _UNITS.values(), strict=True) if name)
    power = int(raised or {"square ": 2, "cubic ": 3}.get(word, 1))
    return f"{measure}^{power}", size**power


def _numbers(text: str) -> list[Number | None]:
    """Read a text's numbers: only those after the last equals sign, if there are any there."""
    text = _in_plain_signs(text)
    if (word := text.lower().rstrip(".!")) in _WORDS.split():
        return [Number(Fraction(_WORDS.split().index(word)))]
    return [_number(found) for found in list(_NUMBER.finditer(text.rpartition("=")[2])) or _NUMBER.finditer(text)]


def bare_number(text: str) -> Number | None:
    """Read a text that is a number and nothing else, but for a currency."""
    found = _NUMBER.fullmatch(_in_plain_signs(text).removesuffix(".")) if len(text) < MOST_DIGITS else None
    return _number(found) if found else None


def final_number(reply: str) -> Number | None:
    """Give the first number of the marked answer. With no mark, the one in bold in the last line, or else the last."""
    text = said(reply)[-READ_CHARACTERS:].strip()
    for span in marked_answers(text):
        if numbers := _numbers(span):
            return numbers[0]
    if len(bold := _BOLD.findall(text.rpartition("\n")[2])) == 1 and "=" not in text.rpartition("**")[2]:
        return next(iter(_numbers(bold[0])), None)
    return next(reversed(_numbers(text)), None)


def only_number(answer: Any) -> Number | None:
    """Read an answer, which must leave no doubt about which number it is."""
    if isinstance(answer, int | float) and not isinstance(answer, bool):
        return Number(Fraction(repr(answer))) if isinstance(answer, int) or math.isfinite(answer) else None
    if not isinstance(answer, str):
        return None
    text = said(answer)[-READ_CHARACTERS:]
    numbers = next(filter(None, map(_numbers, marked_answers(text))), None) or _numbers(text)
    return numbers[0] if len(numbers) == 1 else None
