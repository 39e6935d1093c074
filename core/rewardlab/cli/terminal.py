"""What the commands share: common flags, and printing results."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TextIO

import typer

from rewardlab.files import as_json, pretty_json
from rewardlab.words import printable

ENV_HELP = (
    "collider, stellarator, file.py:Class, module:Class, an OpenEnv server's URL, "
    "gymnasium:ID, verifiers:NAME, textarena:GAME or reasoning-gym:TASK."
)
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or its name under the evidence root.")]
Options = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="For the environment; repeatable.")
]
SecretOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="A secret option again, such as api_key; repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Require = Annotated[
    Literal["improved"] | None, typer.Option(help="Exit with 1 unless this is the verdict.", show_default=False)
]


_result_streams: list[TextIO] = []


def _results() -> TextIO:
    return _result_streams[0] if _result_streams else sys.stdout


@contextlib.contextmanager
def only_results() -> Iterator[None]:
    """Keep standard output for results: whatever a user's code prints goes to standard error."""
    _result_streams.append(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _result_streams.pop()


def say(text: str, *, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else _results())


def print_json(value: Any) -> None:
    _results().write(pretty_json(as_json(value)))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def require_verdict(wanted: str | None, verdict: str | None) -> None:
    if wanted and verdict != wanted:
        say(f"The verdict is {verdict}, and not {wanted}." if verdict else "There is no verdict.", error=True)
        raise typer.Exit(1)
