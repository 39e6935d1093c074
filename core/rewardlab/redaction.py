"""Telling a secret from other text, and taking it out.

There are three strengths, since a false match costs little in a log and much in a task:

- `mask_known` is for data. It removes only values that this process knows to be secrets.
- `redact_credentials` is for errors that a model reads. It also removes what stands where a credential would.
- `redact` is for all other errors and logs. It also removes any long run of letters and digits.
"""

import contextlib
import functools
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO
from urllib.parse import quote, quote_plus

MASK = "[token]"
SHORTEST_SECRET = 8  # a shorter value would match ordinary text
_LONGEST_WORD = 15

_ALWAYS_SECRET = re.compile(
    r"\b(pass ?(word|wd|phrase)|authorization|credentials?"
    r"|(api|access|auth|secret|private|client|hf) ?(key|token|secret))\b"
)
_MAYBE_SECRET = re.compile(r"\b(key|token|secret|auth|bearer|cookie|signature|sig|pass|pat|dsn)\b")
_NOT_SECRET = re.compile(
    r"\b(path|file|dir|folder|url|name|env|sock|type|column|field|length|limit)$"
    r"|^(sort|answer|input|output|prompt|question|label|target|text|data|eos|bos|pad|stop) (key|token)$"
)

_VALUE = r"""[^\s"'`<>\[\]{}(),;&\\]"""
_ISSUED = re.compile(
    r"\b(hf_[\w.-]{20,}|[sr]k[-_](?=[\w-]*\d)[\w-]{16,}|gh[pousr]_\w{20,}|AIza[\w-]{30,}|AKIA[A-Z\d]{16}"
    r"|xox[a-z]-[\w-]{10,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_URL_PASSWORD = re.compile(r"""(?<=://)[^\s/"'<>\[\]]{1,2000}(?=@)""")
_BEARER = re.compile(rf"(?i)(\b(?:bearer|basic)\s+)(?![a-z]{{1,{_LONGEST_WORD}}}\b(?![-_=])){_VALUE}{{6,}}")
_NAMED = re.compile(
    rf"""(?<![\w-])(?P<name>[A-Za-z][\w-]{{0,60}})(?:\ provided)?\\?["']?"""
    rf"""(?=(?P<mark>\s?[:=]\s?|\ |(?<=["']),\ )(?P<quote>b?\\?["'])?(?P<value>{_VALUE}{{4,2000}}))"""
)
_QUERY_VALUE = re.compile(rf"([?&][\w.%-]{{1,100}}=){_VALUE}{{{SHORTEST_SECRET},}}")
_URL_PATH = re.compile(r"""(://[^\s/"'<>]{1,300}|url: )(/[^\s"'<>?]*)""")
_WORDS = re.compile(r"[\w-]{20,}")
_RANDOM = re.compile(r"[A-Za-z\d]{20,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")

_remembered: set[str] = set()


@functools.lru_cache(maxsize=4096)
def _name_in_words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, option or header holds a secret, by its name. `key=red` and `sort_key=…` do not."""
    words = _name_in_words(name)
    if not value or value.lower() in ("yes", "no", "true", "false", "none") or _NOT_SECRET.search(words):
        return False
    if _ALWAYS_SECRET.search(words):
        return True
    is_a_count = value.isdigit() and len(value) < 12
    return bool(_MAYBE_SECRET.search(words)) and len(value) >= SHORTEST_SECRET and not is_a_count


def remember(secret: str) -> None:
    """Treat this value as a secret from now on."""
    _remembered.add(secret)


@functools.lru_cache(maxsize=4)
def _secrets_among(variables: tuple[tuple[str, str], ...], remembered: frozenset[str]) -> tuple[str, ...]:
    values = set(remembered)
    for name, value in variables:
        values.update(login.rpartition(":")[2] for login in _URL_PASSWORD.findall(value) if ":" in login)
        if is_secret(name, value.strip()):
            values.add(value.strip())
    spellings = {
        spelling
        for value in values
        for spelling in (value, quote(value, safe="", errors="replace"), quote_plus(value, errors="replace"))
        if len(value) >= SHORTEST_SECRET
    }
    return tuple(sorted(spellings, key=len, reverse=True))


def known_secrets() -> tuple[str, ...]:
    """List the secrets in environment variables and those remembered, also as a URL spells them, longest first."""
    return _secrets_among(tuple(os.environ.items()), frozenset(_remembered))


def _masked(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, dict):
        return {name: _masked(each, secrets) for name, each in value.items()}
    return [_masked(each, secrets) for each in value] if isinstance(value, list) else value


def mask_known(data: Any) -> Any:
    """Text or JSON data without the known secrets. One that is a plain word, such as `postgres`, is left in."""
    secrets = tuple(each for each in known_secrets() if not (each.isalpha() and len(each) <= _LONGEST_WORD))
    return _masked(data, secrets) if secrets else data


def _named_secrets(text: str) -> Iterator[tuple[int, int]]:
    """The place of each value that follows a secret's name. In prose, a word after such a name is only a word."""
    for found in _NAMED.finditer(text):
        name, mark, value = found["name"], found["mark"], found["value"].rstrip(".")
        is_assigned = mark == "=" or (found["quote"] and mark != " ")
        looks_random = len(value) > _LONGEST_WORD or (len(value) >= SHORTEST_SECRET and re.search(r"\d", value))
        if (is_assigned or (looks_random and "/" not in value[:1])) and is_secret(name, value):
            yield found.start("value"), found.start("value") + len(value)


def _without_named(text: str) -> str:
    text = _BEARER.sub(rf"\1{MASK}", _URL_PASSWORD.sub(MASK, _ISSUED.sub(MASK, text)))
    pieces, done = [], 0
    for start, end in _named_secrets(text):
        if start >= done:
            pieces += [text[done:start], MASK]
            done = end
    return "".join([*pieces, text[done:]])


def _without_random(text: str) -> str:
    def masked(words: re.Match[str]) -> str:
        is_random = any(not (run.isalpha() or run.isdigit()) for run in _RANDOM.findall(words[0]))
        return MASK if is_random else words[0]

    return _WORDS.sub(masked, text)


def holds_credentials(text: str) -> bool:
    return _without_named(mask_known(text)) != text


def redact_credentials(text: str) -> str:
    text = _QUERY_VALUE.sub(rf"\1{MASK}", _without_named(_masked(text, known_secrets())))
    return _URL_PATH.sub(lambda url: url[1] + _without_random(url[2]), text)


def redact(text: str) -> str:
    return _without_random(redact_credentials(text))


class _RedactedStream(io.TextIOWrapper):
    """Holds back a begun line, since a secret may be written in pieces."""

    def __init__(self, stream: TextIO) -> None:
        stream.flush()
        own = os.fdopen(os.dup(stream.fileno()), "wb")
        super().__init__(own, encoding="utf-8", errors="replace", line_buffering=True)
        self._begun = ""

    def write(self, text: str) -> int:
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if end:
            lines, self._begun = self._begun + text[:end], ""
            super().write(redact(lines))
        self._begun += text[end:]
        return len(text)

    def close(self) -> None:
        with contextlib.suppress(ValueError):  # it is closed already
            super().write(redact(self._begun))
        super().close()


def redact_output() -> None:
    """For a process whose output is a log: from now on, whatever its Python code prints or logs is redacted."""
    sys.stdout, sys.stderr = _RedactedStream(sys.stdout), _RedactedStream(sys.stderr)
