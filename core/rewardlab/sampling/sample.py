"""A reply as token ids, and the distribution from which its choices were drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rewardlab.model.scorers import Query, Scorer
from rewardlab.sampling.grammar import Cursor, TokenIds


@dataclass(frozen=True)
class Choice:
    """A place where the grammar left more than one token open."""

    index: int  # in `Sample.tokens`
    allowed: TokenIds
    log_probability: float = 0.0  # when it was sampled


@dataclass
class Sample:
    """The prompt's and the reply's ids, just as the model saw and chose them. Only choices are trained on."""

    tokens: list[int]
    prompt_length: int
    choices: list[Choice] = field(default_factory=list)

    @property
    def prompt(self) -> tuple[int, ...]:
        return tuple(self.tokens[: self.prompt_length])

    @property
    def reply(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def query(self) -> Query:
        return Query(self.tokens[: self.choices[-1].index], [choice.index - 1 for choice in self.choices])

    def extend_while_forced(self, cursor: Cursor) -> TokenIds:
        """Append the forced tokens, and return what is allowed after them."""
        while len(allowed := cursor.allowed()) == 1:
            cursor.push(int(allowed[0]))
            self.tokens.append(int(allowed[0]))
        return allowed

    def choose(self, cursor: Cursor, token: int, allowed: TokenIds, log_probability: float = 0.0) -> None:
        self.choices.append(Choice(len(self.tokens), allowed, log_probability))
        self.tokens.append(token)
        cursor.push(token)


def log_distributions(
    scorer: Scorer, queries: Sequence[Query], allowed: Sequence[TokenIds], temperature: float, device: torch.device
) -> tuple[Tensor, TokenIds]:
    """Log-probabilities [places, columns] under the grammar, and the token of each column.

    Sampling and training both go through here, so the importance ratio starts at 1.
    """
    distinct = {id(tokens): tokens for tokens in allowed}  # many places share one array
    permitted = np.zeros((len(distinct), max(tokens[-1] for tokens in distinct.values()) + 1), dtype=bool)
    for row, tokens in enumerate(distinct.values()):
        permitted[row, tokens] = True
    columns = np.flatnonzero(permitted.any(axis=0))
    row_of = {key: row for row, key in enumerate(distinct)}
    forbidden = torch.as_tensor(~permitted[:, columns], device=device)[[row_of[id(tokens)] for tokens in allowed]]
    logits = scorer.logits(queries, torch.as_tensor(columns, device=device)) / temperature
    return logits.masked_fill(forbidden, -torch.inf).log_softmax(-1), columns
