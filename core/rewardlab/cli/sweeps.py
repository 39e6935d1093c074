"""Trying several settings, and ranking them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardlab.cli.flags import with_setting_flags
from rewardlab.cli.jobs import ConfigFile
from rewardlab.cli.terminal import Json, Options, print_json, print_table, say
from rewardlab.config import RunConfig
from rewardlab.redaction import redact_output

if TYPE_CHECKING:
    from rewardlab.experiment.sweeps.folder import Sweep

commands = typer.Typer()

Vary = Annotated[
    list[str] | None, typer.Option(metavar="NAME=A,B", help="A setting or an option, and its values; repeatable.")
]


def _tell(line: str) -> None:
    say(line, error=True)


def print_sweep(found: "Sweep", as_json: bool) -> None:
    from rewardlab.experiment.sweeps.ranking import outcome_sentence, rank, ranking_table
    from rewardlab.report.repeats import spread_table

    result = rank(found)
    if as_json:
        print_json(result)
    else:
        print_table(ranking_table(result))
        say("\n".join(["", outcome_sentence(result), *result["notes"], ""]))
        if result["winner"]:
            print_table(spread_table(result["winner"]["runs"]))
        say(f"\nRuns: {found.path}")
    if result["state"] == "failed":
        raise typer.Exit(1)


@commands.command()
@with_setting_flags(RunConfig, where=True)
def sweep(
    vary: Vary = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Training seeds for each setting.  [default: 1]")] = None,
    resume: Annotated[str | None, typer.Option(metavar="SWEEP", help="Finish this sweep, and show its result.")] = None,
    out: Annotated[Path | None, typer.Option(help="The sweep's folder. Default: under the evidence root.")] = None,
    preset: Annotated[str | None, typer.Option(help="As for train.")] = None,
    options: Options = None,
    config: ConfigFile = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Train every combination of some settings, rank them on the checkpoint tasks, and judge the winner.

    At most 64 runs. Exits with 1 if no setting finished.

    Example: rewardlab sweep --env collider --vary learning_rate=1e-4,4e-4 --repeats 3
    """
    from rewardlab import api
    from rewardlab.experiment.sweeps.folder import Sweep

    own = {"repeats": repeats, "out": out, "preset": preset, "options": options, "config": config}
    done = api.sweep(vary=vary, resume=resume, **own, **flags)
    if not flags["detach"] and any(run.state not in ("finished", "failed") for run in done.runs):
        raise typer.Abort
    print_sweep(Sweep.at(done.path), as_json)


@commands.command(hidden=True)
def work_sweep(folder: Path) -> None:
    """The dashboard's worker for a sweep."""
    from rewardlab.experiment.sweeps.folder import Sweep
    from rewardlab.hub.sync import sync_repo
    from rewardlab.workers.job import do_job
    from rewardlab.workers.progress import Progress
    from rewardlab.workers.sweeps import do_sweep

    redact_output()
    sys.stdin.read()
    do_sweep(Sweep.at(folder), lambda run: do_job(run, Progress(run), queue=True, sync_to=sync_repo()), _tell)
