"""Which tokens may come next, so that every reply fits the action schema."""

import functools
import json
from collections.abc import Sequence
from typing import Any, Protocol

import llguidance
import llguidance.hf
import numpy as np
from numpy.typing import NDArray

from rewardlab.chat.schemas.values import bounded, list_values
from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json

TokenIds = NDArray[np.int64]  # sorted

FEW_OPTIONS = 200  # among more tokens than this, as in free text, a random one is noise
KEPT_MASKS, KEPT_DEPTH = 20_000, 64  # replies begin alike, so the masks after their first tokens are kept


def has_few_options(allowed: TokenIds | None) -> bool:
    return allowed is not None and len(allowed) <= FEW_OPTIONS


class Cursor(Protocol):
    """A place in a reply that is being written."""

    def allowed(self) -> TokenIds | None:
        """One token if it is forced, and none once the reply is complete. None: any, until one that ends the turn."""

    def push(self, token: int) -> None: ...


class Grammar(Protocol):
    def start(self) -> Cursor: ...

    def encode(self, value: Any) -> list[int] | None:
        """Tokens that the grammar could have produced for `value`, if there are any."""


class _Branch:
    """A node in the tree of all replies."""

    def __init__(self) -> None:
        self.children: dict[int, _Branch] = {}

    @functools.cached_property
    def allowed(self) -> TokenIds:
        return np.array(sorted(self.children), dtype=np.int64)


class _ListedCursor:
    def __init__(self, branch: _Branch) -> None:
        self._branch = branch

    def allowed(self) -> TokenIds:
        return self._branch.allowed

    def push(self, token: int) -> None:
        self._branch = self._branch.children[token]


class ListedGrammar:
    """For a schema with few values. Each has one spelling, so a token is sampled only where actions differ."""

    def __init__(self, values: Sequence[Any], spellings: Sequence[list[int]]) -> None:
        self._spellings = {_key(value): ids for value, ids in zip(values, spellings, strict=True)}
        self._root = _Branch()
        for ids in spellings:
            branch = self._root
            for token in ids:
                branch = branch.children.setdefault(token, _Branch())

    def start(self) -> Cursor:
        return _ListedCursor(self._root)

    def encode(self, value: Any) -> list[int] | None:
        return self._spellings.get(_key(value))


def _key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


@functools.lru_cache(maxsize=256)
def _unpack(bitmask: bytes, size: int) -> TokenIds:
    """Cached, so that the many places inside a string share one large array."""
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmask, np.uint8), bitorder="little")[:size])


class _GuidedCursor:
    def __init__(
        self,
        matcher: llguidance.LLMatcher,
        vocabulary: llguidance.LLTokenizer,
        size: int,
        known: dict[tuple[int, ...], TokenIds],
    ) -> None:
        self._matcher, self._vocabulary, self._size = matcher, vocabulary, size
        self._known = known  # by the reply so far
        self._written: list[int] = []
        self._forced: list[int] = []

    def allowed(self) -> TokenIds:
        if self._matcher.is_stopped() or self._matcher.is_accepting():
            return np.array([], dtype=np.int64)
        self._forced = self._forced or self._matcher.compute_ff_tokens()
        if self._forced:
            return np.array(self._forced[:1])
        if len(self._written) > KEPT_DEPTH:
            return self._mask()
        if (tokens := self._known.get(place := tuple(self._written))) is None:
            tokens = self._mask()
            if len(self._known) >= KEPT_MASKS:
                self._known.clear()
            if has_few_options(tokens):  # these take longest, and little room
                self._known[place] = tokens
        return tokens

    def _mask(self) -> TokenIds:
        tokens = _unpack(self._matcher.compute_bitmask(), self._size)
        return self._in_one_spelling(tokens) if has_few_options(tokens) else tokens

    def _in_one_spelling(self, tokens: TokenIds) -> TokenIds:
        """Of tokens that lead to the same forced text, as `r`, `re` and `refund` do in an enum, keep the usual one."""
        by_text: dict[bytes, list[int]] = {}
        for token in tokens.tolist():
            (after := self._matcher.deep_copy()).consume_token(token)
            by_text.setdefault(self._vocabulary.decode_bytes([token]) + after.compute_ff_bytes(), []).append(token)
        kept = []
        for text, alike in by_text.items():
            usual = self._vocabulary.tokenize_bytes(text)[:1] if len(alike) > 1 else []
            kept += usual if set(usual) & set(alike) else alike
        return np.array(sorted(kept), dtype=np.int64)

    def push(self, token: int) -> None:
        self._forced = self._forced[1:]
        self._written.append(token)
        self._matcher.consume_token(token)


class GuidedGrammar:
    """For any other schema, through llguidance. Only the first `size` tokens are ever allowed."""

    def __init__(self, schema: Schema, vocabulary: llguidance.LLTokenizer, size: int) -> None:
        grammar = llguidance.LLMatcher.grammar_from_json_schema(
            bounded(schema), overrides={"whitespace_flexible": False}
        )
        self._vocabulary, self._size = vocabulary, size
        self._known: dict[tuple[int, ...], TokenIds] = {}
        self._matcher = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
        if self._matcher.is_error():
            raise RewardLabError(f"Cannot decode by the action schema: {self._matcher.get_error()}")

    def start(self) -> _GuidedCursor:
        return _GuidedCursor(self._matcher.deep_copy(), self._vocabulary, self._size, self._known)

    def encode(self, value: Any) -> list[int] | None:
        cursor, rest, tokens = self.start(), compact_json(value).encode(), []
        while rest:
            allowed = cursor.allowed()
            natural = self._vocabulary.tokenize_bytes(rest)[0]
            options = [natural] if natural in allowed else allowed.tolist()
            pieces = {token: self._vocabulary.decode_bytes([token]) for token in options}
            fitting = [token for token, piece in pieces.items() if piece and rest.startswith(piece)]
            if not fitting:
                return None
            tokens.append(token := max(fitting, key=lambda token: len(pieces[token])))
            cursor.push(token)
            rest = rest[len(pieces[token]) :]
        return tokens


class Grammars:
    """One tokenizer's grammars, each compiled once, for a model that knows its first `size` tokens."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self._tokenizer, self._size = tokenizer, size
        self._compiled = functools.lru_cache(maxsize=256)(self._compile)

    def __getitem__(self, schema: Schema) -> Grammar:
        return self._compiled(json.dumps(schema))

    @functools.cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        return llguidance.hf.from_tokenizer(self._tokenizer)

    def _compile(self, schema_json: str) -> Grammar:
        schema = json.loads(schema_json)
        if (values := list_values(schema)) is not None:
            texts = [compact_json(value) for value in values]
            return ListedGrammar(values, self._tokenizer(texts, add_special_tokens=False)["input_ids"])
        return GuidedGrammar(schema, self._vocabulary, self._size)
