import types
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import Grammars
from support.tiny import tiny_tokenizer

ON_CPU = types.SimpleNamespace(device=torch.device("cpu"))


@pytest.mark.parametrize("width", [3, 128, 1000, 50_257])
def test_a_draw_inverts_the_distribution_function(width):
    generator = torch.Generator().manual_seed(0)
    logits, uniform = 4 * torch.randn(100, width, generator=generator), torch.rand(100, generator=generator)
    logs = (logits.double() / 0.7).log_softmax(-1)
    running = logs.exp().cumsum(-1).numpy()
    expected = [int(np.searchsorted(row, u, side="right")) for row, u in zip(running, uniform.tolist(), strict=True)]
    tokens, found, ends_turn = TokenSampler(ON_CPU, [expected[0]], 0.7)(logits, uniform).T
    assert tokens.tolist() == expected and ends_turn.tolist() == [token == expected[0] for token in expected]
    assert found.tolist() == pytest.approx(logs[range(100), expected].tolist(), abs=1e-4)


def test_a_forbidden_token_is_not_drawn_at_either_end_of_the_range():
    logits = torch.full((2, 1000), -torch.inf).index_fill(1, torch.tensor([200, 300, 700]), 1.0)
    assert TokenSampler(ON_CPU, [], 1.0)(logits, torch.tensor([0.0, 1.0]))[:, 0].tolist() == [200, 700]


def test_exploration_draws_uniformly_among_few_tokens_and_keeps_the_models_own_log_probability():
    pick = TokenSampler(SimpleNamespace(device="cpu"), [], temperature=1, exploration=0.3)
    uniform = (torch.arange(1000) + 0.5) / 1000
    few, many = torch.tensor([0, -200, -torch.inf, -200]), torch.tensor([0.0, *[-200] * 300])
    picked = pick(few.expand(1000, -1), uniform)
    assert picked[:, 0].long().bincount().tolist() == [800, 100, 0, 100] and set(picked[:, 1].tolist()) == {0, -200}
    assert not pick(many.expand(1000, -1), uniform)[:, 0].any()


def test_a_value_of_an_enum_has_one_spelling():
    tokenizer = tiny_tokenizer()
    fields = {"name": {"type": "string"}, "channel": {"enum": ["peak", "mass", "spin"]}}
    grammar = Grammars(tokenizer, len(tokenizer))[{"type": "object", "properties": fields, "required": list(fields)}]
    cursor = grammar.start()
    counts = []
    for token in grammar.encode({"name": "x", "channel": "mass"}):
        counts.append(len(cursor.allowed()))
        cursor.push(token)
    assert (
        [count for count in counts if count > 1][-1]
        == 3
        < sum(any(w.startswith(t) for w in ("peak", "mass", "spin")) for t in tokenizer.vocab)
    )
