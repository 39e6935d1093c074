"""The spec of a library's environment whose action is free text."""

import importlib.metadata

from rewardlab.chat.schemas.parts import only
from rewardlab.envs.adapters.options import TextOptions
from rewardlab.envs.contract import EnvSpec


def text_spec(
    library: str, task: str, options: TextOptions, *, field: str, instructions: str, max_turns: int
) -> EnvSpec:
    """Build the spec. Its id holds the library's version, since another may play the same seed differently."""
    return EnvSpec(
        id=f"{library}-{importlib.metadata.version(library)}-{task}",
        instructions=options.instructions or instructions,
        action_schema=only(field, {"type": "string"}),
        fallback_action={field: ""},
        max_turns=max_turns,
        text_field=field,
        max_text_tokens=options.max_tokens,
    )
