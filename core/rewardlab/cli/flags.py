"""A flag for every setting, made from the settings' own class."""

import inspect
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from rewardlab.cli.terminal import ENV_HELP, only_results
from rewardlab.config import TaskConfig, choices_of, parse_options, type_of
from rewardlab.recipe import USUAL, VARIANTS

Command = Callable[..., None]

_WHERE: dict[str, tuple[Any, Any]] = {  # a job is done
    "sync": (str, typer.Option(help="A Hub repo that keeps a copy of the run as it goes, or off.")),
    "on": (
        str,
        typer.Option(metavar="HARDWARE", help="Run on Hugging Face Jobs: t4-small, l4x1, a100-large… or local."),
    ),
    "time_limit": (str, typer.Option(help="For --on, such as 90m. It bounds the cost.  [default: 2h]")),
    "send": (list[str], typer.Option(metavar="PATH", help="For --on: a further file or folder to send; repeatable.")),
    "requirements": (Path, typer.Option(help="For --on: packages to install, beyond those imported.")),
    "secret": (
        list[str],
        typer.Option(metavar="NAME", help="For --on: an environment variable to hand on; repeatable."),
    ),
    "bill_to": (str, typer.Option(metavar="ORG", help="For --on: the organisation that pays.")),
    "yes": (bool, typer.Option("--yes", "-y", help="For --on: agree to the price without being asked.")),
    "detach": (bool, typer.Option("--detach", help="Return once the job is sent or started.")),
}


def _default(name: str, field: FieldInfo) -> str:
    usual = {name: setting.value for name, setting in USUAL.items()} | VARIANTS[USUAL["loss"].value]
    if name in ("steps", "lr_schedule"):  # each follows from whether the other, or a time, is given
        return ""
    if name in usual:
        return f"  [usually: {usual[name]}]"
    return "" if field.default in (None, ()) else f"  [default: {field.default}]"


def with_setting_flags(
    settings: type[TaskConfig], *, shows_defaults: bool = True, where: bool = False
) -> Callable[[Command], Command]:
    """The command takes the flags as `**flags`; one that the user left out is None. `where` adds --on and its like."""

    def decorate(command: Command) -> Command:
        signature, command = inspect.signature(command), only_results()(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        flags = dict(_WHERE) if where else {}
        for name, field in settings.model_fields.items():
            if name != "options":
                choices = "|".join(choices_of(field)) or None
                kind = list[str] if typing.get_origin(field.annotation) is tuple else str if choices else type_of(field)
                spellings = ("--loss", "--algorithm") if name == "loss" else ()
                text = ENV_HELP if name == "env" else field.description
                default = _default(name, field) if shows_defaults else ""
                option = typer.Option(*spellings, help=f"{text}{default}", metavar=choices, show_default=False)
                flags[name] = kind, option
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
            )
            for name, (kind, option) in flags.items()
        ]
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in added}
        return command

    return decorate


with_source_flags = with_setting_flags(TaskConfig, shows_defaults=False)


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def source_from(flags: Mapping[str, Any], options: list[str] | None, default: str = "collider") -> TaskConfig:
    return TaskConfig.parse((given_flags(flags) or {"env": default}) | {"options": parse_options(options or [])})
