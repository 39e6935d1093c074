"""Pydantic is the oracle: it must accept every action of random play, and every walk through the grammar."""

import datetime
import decimal
import enum
import json
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from rewardlab import Env, EnvSpec, Observation, Result, RewardLabError, Transition, play_episode
from rewardlab.chat.schemas.fitting import Fitter
from rewardlab.chat.schemas.plain import plain
from rewardlab.chat.schemas.sketch import sketch
from rewardlab.chat.schemas.values import sample_value
from rewardlab.envs.registry import env_factory
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.scripted import random_policy
from rewardlab.sampling.grammar import Grammars
from support import shared
from support.tiny import VOCABULARY, tiny_policy, tiny_tokenizer

Colour = enum.Enum("Colour", {"red": "röt", "two": 2})


class Tree(pydantic.BaseModel):
    value: bool
    children: list["Tree"] = Field(max_length=2)


def model_of(kinds):
    return pydantic.create_model("Action", **{f"f{at}": (kind, ...) for at, kind in enumerate(kinds)})


@st.composite
def numbers(draw):
    low = draw(st.sampled_from([-(10**9), -3, 0, 1e-5, 0.25, 2_000_000]))
    kind = draw(st.sampled_from([float] if low % 1 else [int, float]))
    span = draw(st.sampled_from([30, 10**6] if kind is int else [3e-4, 1, 10**6]))
    bounds = {draw(st.sampled_from(["ge", "gt"])): low, draw(st.sampled_from(["le", "lt"])): low + span}
    bounds = dict(draw(st.lists(st.sampled_from(list(bounds.items())), unique=True)))
    return Annotated[kind, Field(**bounds, multiple_of=draw(st.sampled_from([None, 5, 7] if kind is int else [None])))]


LEAVES = numbers() | st.sampled_from(
    [
        *(bool, str, None, Colour, Tree, Literal["左", 3], decimal.Decimal, uuid.UUID),
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, pydantic.HttpUrl, set[Colour]),
        Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2, gt=0)],
        Annotated[str, Field(min_length=300)],
        Annotated[str, Field(pattern=r"^[a-h][1-8](-\d{2,3})?$")],
        Annotated[str, Field(pattern=r"\w+@\w+", max_length=12)],
        Annotated[list[Literal[0, 1]], Field(min_length=20)],
    ]
)
KINDS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        inner.map(lambda kind: Annotated[list[kind], Field(max_length=2)]),
        inner.map(lambda kind: Annotated[dict[str, kind], Field(min_length=1, max_length=2)]),
        inner.map(lambda kind: Annotated[dict[Literal["a", "b"], kind], Field(min_length=1)]),
        st.tuples(inner, inner).map(lambda kinds: tuple[kinds]),
        st.tuples(inner.filter(bool), inner).map(lambda kinds: kinds[0] | kinds[1]),
        st.lists(inner, min_size=1, max_size=2).map(model_of),
    ),
    max_leaves=4,
)
TOKENIZER = tiny_tokenizer()
GRAMMARS = Grammars(TOKENIZER, VOCABULARY)


def walk(schema, rng):
    cursor, tokens = GRAMMARS[schema].start(), []
    while len(allowed := cursor.allowed()):
        cursor.push(token := int(rng.choice(allowed)))
        tokens.append(token)
    return TOKENIZER.decode(tokens)


@settings(max_examples=150)
@given(st.lists(KINDS, min_size=1, max_size=3).map(model_of), st.integers(0, 1000))
def test_pydantic_accepts_what_random_play_and_the_grammar_write(model, seed):
    schema, rng = model.model_json_schema(), random.Random(seed)
    for action in (sample_value(schema, rng), json.loads(walk(schema, rng))):
        model.model_validate(action)
        model.model_validate(Fitter(schema)(action))


@pytest.mark.parametrize(
    "name", ["Nested", "Mapping", "Pattern", "Day", "Price", "Tiny", "Large", "Fives", "Long", "Words"]
)
def test_the_reference_schemas(name, tiny_model):
    make_env = env_factory(f"{shared('cases/schemas.py')}:{name}")
    for policy, count in ((random_policy(), 30), (tiny_policy(tiny_model), 3)):
        episodes = [each.episode for each in play(make_env, policy, range(count))]
        assert all(episode.success and episode.steps[0].parsed_ok for episode in episodes)


def test_words_outside_ascii_are_shown_as_they_are():
    assert sketch(model_of([Literal["左", "zurück"]]).model_json_schema()) == '{"f0": "左"|"zurück"}'


@pytest.mark.parametrize(
    ("field", "complaint"),
    [({"$ref": "#"}, "refers to itself"), ({"$ref": "file:///schema.json"}, "cannot be followed")],
)
def test_a_schema_that_no_value_fits_or_that_points_elsewhere_is_refused(field, complaint):
    with pytest.raises(RewardLabError, match=complaint):
        plain({"type": "object", "properties": {"next": field}, "required": ["next"]})


def test_numpys_values_and_nan_are_stored_as_json():
    class Numeric(Env):
        spec = EnvSpec("n-v1", "", {"properties": {"x": {"enum": list(np.arange(2))}}}, {"x": 0}, 1)

        def reset(self, seed):
            return Observation("")

        def step(self, action):
            data = {"row": np.zeros(2), "ratio": np.nan}
            return Transition(Observation("", data), grade={"hit": np.float32(0.5)}, done=np.True_)

        def result(self):
            return Result(np.True_, {"hit": np.True_}, {"goal": np.int64(3)})

    record = json.loads(json.dumps(play_episode(lambda prompt: '{"x": 1}', env=Numeric).to_dict()))
    assert record.items() >= {"success": True, "hit": True, "truth": {"goal": 3}, "total_reward": 0.5}.items()
    assert record["steps"][0]["observation_summary"] == {"row": [0, 0], "ratio": None}


def test_a_menu_that_is_built_anew_for_each_turn_is_worked_out_once():
    menu = {"type": "object", "properties": {"move": {"enum": ["up", "down"]}}, "required": ["move"]}
    assert plain(menu) is plain(json.loads(json.dumps(menu)))


A, B = {"a": {"enum": [1, 2]}}, {"b": {"type": "boolean"}}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"properties": A, "required": ["a"]}, {"properties": B, "required": ["b"]}]},
        {"type": "object", "properties": A | B, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"type": "object", "properties": A, "required": ["a"], "anyOf": [False, {"properties": {"a": {"const": 2}}}]},
        {"type": "object", "properties": {"a": {"anyOf": [False, {"const": 1}]}}, "required": ["a"]},
    ],
)
def test_values_fit_a_schema_that_is_made_of_parts(schema):
    for seed in range(20):
        jsonschema.validate(sample_value(plain(schema), random.Random(seed)), schema)


def test_a_step_of_zero_is_refused():
    with pytest.raises(RewardLabError, match="multipleOf"):
        plain({"type": "integer", "multipleOf": 0})
