"""Commands that start and manage runs."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardlab.cli.flags import with_setting_flags
from rewardlab.cli.terminal import Json, Options, Require, RunName, SecretOptions, print_json, require_verdict, say
from rewardlab.config import CollectConfig, RunConfig, TaskConfig
from rewardlab.errors import RewardLabError
from rewardlab.processes import is_follower
from rewardlab.redaction import redact_output

if TYPE_CHECKING:
    from rewardlab.api import Run

commands = typer.Typer()

Out = Annotated[Path | None, typer.Option(help="The run's folder. Default: a new one under the evidence root.")]
ConfigFile = Annotated[Path | None, typer.Option(help="Settings as JSON, YAML or TOML; flags win over it.")]


def _conclude(runs: Sequence["Run"], path: Path, detach: bool, as_json: bool) -> None:
    """Print the outcome or, with `detach`, where the runs are."""
    from rewardlab.cli.results import print_outcome, print_repeats
    from rewardlab.store.folder import RunFolder
    from rewardlab.store.status import read_status

    if detach and as_json:
        jobs = [job.url for run in runs if (job := read_status(RunFolder(run.path)).job)]
        print_json({"run": str(path), "jobs": jobs})
    elif detach:
        say("\n".join(str(run.path) for run in runs))
    elif any(run.state != "finished" for run in runs):
        raise typer.Abort
    elif path == runs[0].path:
        print_outcome(RunFolder(path), as_json)
    else:
        print_repeats(path, as_json)


@commands.command()
@with_setting_flags(RunConfig, where=True)
def train(
    out: Out = None,
    config: ConfigFile = None,
    options: Options = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Training seeds to run, from --seed up.")] = 1,
    preset: Annotated[str, typer.Option(help="quick, default, thorough, gpu16, gpu24 or gpu80.")] = "default",
    require: Require = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Do a whole run: evaluate, collect, warm start, GRPO, evaluate, report.

    A setting that is left out follows the task. The run prints each, with its reason.

    Example: rewardlab train --env collider --option difficulty=easy --out evidence/first
    """
    from rewardlab import api

    if is_follower():
        return follow()
    if require and flags["detach"]:
        raise RewardLabError("A detached run has no verdict yet. Once it has finished, give --require to report.")
    done = api.train(repeats=repeats, out=out, config=config, options=options, preset=preset, **flags)
    _conclude(done.runs if isinstance(done, api.Repeats) else [done], done.path, flags["detach"], as_json)
    return require_verdict(require, done.verdict)


@commands.command()
@with_setting_flags(CollectConfig, where=True)
def collect(
    out: Out = None,
    options: Options = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Play episodes with one policy, into OUT/episodes.jsonl.

    Example: rewardlab collect --env collider --policy expert --episodes 100 --out evidence/expert
    """

    from rewardlab import api

    run = api.collect(out=out, options=options, **flags)
    _conclude([run], run.path, flags["detach"], as_json)


@commands.command()
def stop(run: RunName) -> None:
    """Stop a run. It can be resumed from its last checkpoint.

    Example: rewardlab stop collider-1
    """

    from rewardlab import api

    api.load(run).stop()
    say(f"Stopped {run}.")


@commands.command()
@with_setting_flags(TaskConfig, shows_defaults=False, where=True)
def resume(
    run: RunName,
    steps: Annotated[int | None, typer.Option(min=1, help="Train a finished run further, to this many in all.")] = None,
    processes: Annotated[int | None, typer.Option(help="Another number of processes on this machine.")] = None,
    rollout_server: Annotated[str | None, typer.Option(help="Another vLLM server's URL, or none.")] = None,
    options: SecretOptions = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Go on with a stopped or failed run, from its last checkpoint; or follow one that is on rented hardware.

    A run that was a job becomes one again, unless --on local is given. --env, --tasks, --reward and --tools say
    where the run's own are, if they have moved or the run came from elsewhere.

    Example: rewardlab resume collider-1
    """

    from rewardlab import api

    if is_follower():
        return follow()
    resumed = api.load(run).resume(steps, processes=processes, rollout_server=rollout_server, options=options, **flags)
    return _conclude([resumed], resumed.path, flags["detach"], as_json)


@commands.command(hidden=True)
def call(answer: Path) -> None:
    """For the dashboard: call the function that comes on standard input."""
    from rewardlab.workers.apart import answer_call

    answer_call(answer)


@commands.command(hidden=True)
def work(folder: Path) -> None:
    """The dashboard's worker: do a prepared run, after those before it in the queue."""
    from rewardlab.hub.sync import sync_repo
    from rewardlab.store.folder import RunFolder
    from rewardlab.workers.job import do_job
    from rewardlab.workers.progress import Progress

    redact_output()
    sys.stdin.read()
    do_job(RunFolder(folder), Progress(RunFolder(folder)), queue=True, sync_to=sync_repo())


@commands.command(hidden=True)
def follow() -> None:
    """One of a run's further processes: do a share of what the first one asks."""
    from rewardlab.experiment.learner_setup import join_learner

    redact_output()
    join_learner()


@commands.command(hidden=True)
def job(home: Path, began: float) -> None:
    """On Hugging Face Jobs: do the run that was sent."""
    from rewardlab.workers.rented.inside import do_rented_job

    redact_output()
    finished = do_rented_job(home, began)
    sys.stdout.flush()
    os._exit(0 if finished else 1)  # a thread that an environment left running would keep the job, and its bill, going
