"""Texts with a pattern or a format. They are drawn through the same library that constrains a model to them."""

import functools
import json
import random
import re
import string
from typing import TYPE_CHECKING

from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError

if TYPE_CHECKING:
    import llguidance

MAX_CHARACTERS = 200  # unless the schema says otherwise, or needs more
_READABLE = set((string.ascii_letters + string.digits).encode())
_PRINTABLE = set(range(0x20, 0x7F)) - {ord("\\")}
_QUOTE = ord('"')
_LOOKAROUND = re.compile(r"\(\?<?[=!](?:[^()\\]|\\.|\([^()]*\))*\)|(?<!\\)\\[bB]")

_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"([12][0-9]{{3}}-{_DAY}|(19|20)(0[48]|[2468][048]|[13579][26])-02-29)"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_BYTE = r"(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4, _IPV6 = rf"({_BYTE}\.){{3}}{_BYTE}", r"([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}"
_HOST = r"([a-z][a-z0-9]{0,20}\.){1,3}(com|org|net|edu|gov|io|ai|co|de|uk)"
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-%s[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}Z",
    "duration": r"P([0-9]{1,4}D|T[0-9]{1,4}[HMS])",
    "uuid": _UUID % "[1-8]",
    **{f"uuid{version}": _UUID % version for version in range(1, 9)},
    **dict.fromkeys(["email", "name-email"], rf"[a-z0-9]{{1,20}}([._-][a-z0-9]{{1,20}})?@{_HOST}"),
    "hostname": _HOST,
    "uri": rf"https?://{_HOST}(/[A-Za-z0-9_.-]{{1,30}}){{0,5}}",
    **dict.fromkeys(
        ["ipv4", "ipv4interface", "ipv4network", "ipvanyaddress", "ipvanyinterface", "ipvanynetwork"], _IPV4
    ),
    **dict.fromkeys(["ipv6", "ipv6interface", "ipv6network"], _IPV6),
    "fraction": r"-?[0-9]{1,6}(/[1-9][0-9]{0,5})?",
    "base64": r"([A-Za-z0-9+/]{4}){0,50}",
}


def plain_string(schema: Schema) -> Schema:
    """A format becomes a pattern. A pattern loses its lookarounds, which the reply's validation still enforces."""
    kept: Schema = {name: schema[name] for name in ("minLength", "maxLength") if name in schema}
    if "pattern" in schema:
        kept["pattern"] = _LOOKAROUND.sub("", schema["pattern"])
    elif schema.get("format") in _FORMATS:
        kept |= {"title": schema["format"], "pattern": f"^({_FORMATS[schema['format']]})$"}
    return {"type": "string", **kept}


def with_most_characters(schema: Schema) -> Schema:
    short = {"maxLength": schema.get("minLength", 0) + MAX_CHARACTERS, **schema}
    return schema if "pattern" in schema and _matcher(json.dumps(short)).is_error() else short


@functools.lru_cache(maxsize=256)
def _matcher(schema_json: str) -> "llguidance.LLMatcher":
    import llguidance

    grammar = llguidance.LLMatcher.grammar_from_json_schema(schema_json)
    return llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)


def sample_string(schema: Schema, rng: random.Random) -> str:
    if schema.get("examples"):
        return str(rng.choice(schema["examples"]))
    if "pattern" not in schema:
        length = min(
            max(schema.get("minLength", 1), 5), schema.get("maxLength", MAX_CHARACTERS + schema.get("minLength", 0))
        )
        return "".join(rng.choices(string.ascii_lowercase, k=length))
    matcher = _matcher(json.dumps(with_most_characters(schema))).deep_copy()
    written = bytearray()
    while not matcher.is_stopped():
        mask = int.from_bytes(matcher.compute_bitmask(), "little")
        allowed = {byte for byte in range(256) if mask >> byte & 1}
        ends = _QUOTE in allowed and rng.random() < 0.3
        options = sorted(allowed & _READABLE or allowed & _PRINTABLE or allowed - {ord("\\")} or allowed)
        if not options:
            break
        written.append(_QUOTE if ends else rng.choice(options))
        matcher.consume_token(written[-1])
    if matcher.is_error():
        raise RewardLabError(
            f"The pattern {schema['pattern']} cannot be followed: {matcher.get_error().splitlines()[0]}"
        )
    return str(json.loads(written))
