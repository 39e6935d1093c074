"""From what `--schema` names to a JSON Schema, and from that to the constraint on replies."""

import json
import random
from pathlib import Path

import jsonschema

from rewardlab.chat.schemas.plain import plain
from rewardlab.chat.schemas.values import sample_value
from rewardlab.envs.contract import Schema
from rewardlab.errors import RewardLabError, describe, unknown
from rewardlab.files import MEGABYTE, compact_json, read_text
from rewardlab.user_code.importing import Texts, defined_in, import_source, split_name
from rewardlab.user_code.objects import schema_of_model
from rewardlab.user_code.sending import pool_for

EXAMPLES = 32  # among which random play chooses


def names_code(given: str) -> bool:
    source, attribute = split_name(given)
    return not given.lstrip().startswith("{") and (source.endswith(".py") or (attribute or "").isidentifier())


class _Models:
    def __init__(self, name: str, texts: Texts) -> None:
        source, attribute = split_name(name)
        module = import_source(source, f"the schema {name}", texts)
        models = [label for label, each in defined_in(module).items() if hasattr(each, "model_json_schema")]
        if attribute is None and len(models) != 1:
            raise RewardLabError(
                f"Say which model of {source} is the schema, as {source}:{next(reversed(models), 'NAME')}."
            )
        if (found := getattr(module, attribute or models[0], None)) is None:
            raise RewardLabError(f"{source}: {unknown('model', attribute, models)}")
        self._schema = found if isinstance(found, dict) else schema_of_model(found)

    def schema(self) -> Schema:
        return self._schema


def load_schema(given: str) -> Schema:
    """Take a file of JSON, JSON itself, or `file.py:Model`. One that is wrapped as OpenAI's API takes it serves too."""
    if names_code(given):
        schema = pool_for(_Models, (given,), [given], f"the schema {given}").ask("schema")
    else:
        is_inline = given.lstrip().startswith("{")
        try:
            schema = json.loads(given if is_inline else read_text(Path(given).expanduser(), MEGABYTE))
        except (ValueError, RecursionError) as error:
            raise RewardLabError(f"{'The schema' if is_inline else given} is not JSON ({describe(error)}).") from error
    for wrapper in ("json_schema", "schema"):
        if isinstance(schema, dict) and isinstance(schema.get(wrapper), dict):
            schema = schema[wrapper]
    if not (isinstance(schema, dict) and schema.keys() & {"type", "properties", "anyOf", "oneOf", "$ref", "enum"}):
        raise RewardLabError('The schema should be a JSON Schema, such as {"type": "object", "properties": {…}}.')
    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise RewardLabError(f"The schema is not valid JSON Schema: {error.message[:200]}.") from error
    plain(schema)  # which refuses one that no grammar can follow
    return schema


def example_replies(schema: Schema) -> list[str]:
    rng = random.Random(0)
    return [compact_json(sample_value(schema, rng)) for _ in range(EXAMPLES)]
