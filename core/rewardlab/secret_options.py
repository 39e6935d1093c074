"""Options that hold a secret. They reach the environment, and are shown and stored as a placeholder."""

import os
import re
from collections.abc import Mapping
from typing import Any

from rewardlab.errors import RewardLabError
from rewardlab.labels import option
from rewardlab.redaction import holds_credentials, is_secret, remember

PLACEHOLDER = "[secret]"
_IN_PROMPTS = ("instructions", "prompt", "choices", "answer", "success", "rubric")  # every episode shows these anyway


class MissingSecret(RewardLabError):
    def __init__(self, name: str) -> None:
        advice = f"Give it again with {option(f'{name}=…')}, or set {_variable(name)}."
        super().__init__(f"The option {name} is a secret, so it was not stored.", advice, "secret_options")


def is_secret_option(name: str, value: object) -> bool:
    if name.partition(".")[0] in (*_IN_PROMPTS, "weight"):
        return False
    return value == PLACEHOLDER or is_secret(name, str(value)) or holds_credentials(str(value))


def secrets_in(options: object) -> dict[str, str]:
    """Give the secret options whose values are at hand, and not placeholders."""
    given = options.items() if isinstance(options, Mapping) else ()
    return {name: str(value) for name, value in given if value != PLACEHOLDER and is_secret_option(name, value)}


def hidden(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with a placeholder for each secret option."""
    if not (secrets := secrets_in(settings.get("options"))):
        return dict(settings)
    return {**settings, "options": settings["options"] | dict.fromkeys(secrets, PLACEHOLDER)}


def _variable(name: str) -> str:
    return "REWARDLAB_OPTION_" + re.sub(r"\W", "_", name.upper(), flags=re.ASCII)


def as_variables(options: object) -> dict[str, str]:
    """The environment variables that hand the secret options to another process."""
    return {_variable(name): value for name, value in secrets_in(options).items()}


def revealed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each placeholder with its environment variable's value, and remember the secrets for redaction."""
    filled = dict(options)
    for name in [name for name, value in options.items() if value == PLACEHOLDER]:
        if not (value := os.environ.get(_variable(name))):
            raise MissingSecret(name)
        filled[name] = value
    for secret in secrets_in(filled).values():
        remember(secret)
    return filled
