"""A flag for every setting, made from the settings' own class."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rewardlab.cli.terminal import ENV_HELP
from rewardlab.config import Settings

Command = Callable[..., None]


def with_setting_flags(settings: type[Settings]) -> Callable[[Command], Command]:
    """The command takes the flags as `**flags`; one that the user left out is None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        added = []
        for name, field in settings.model_fields.items():
            if name != "options":
                kinds: tuple[Any, ...] = typing.get_args(field.annotation) or (field.annotation,)
                choices = "|".join(kinds) if isinstance(kinds[0], str) else None
                text = ENV_HELP if name == "env" else field.description
                default = "" if field.default is None else f"  [default: {field.default}]"
                option = typer.Option(help=f"{text}{default}", metavar=choices, show_default=False)
                annotation = Annotated[(str if choices else kinds[0]) | None, option]  # type: ignore[valid-type]
                added.append(
                    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                )
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in added}
        return command

    return decorate
