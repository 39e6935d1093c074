"""Commands that show a run to others: the dashboard and the Hub."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from rewardlab.cli.terminal import Json, RunName, print_json, say
from rewardlab.errors import RewardLabError

commands = typer.Typer()

Result = TypeVar("Result")


def _asking_first(act: Callable[[bool], Result], yes: bool) -> Result:
    """Call `act(False)`. If it needs the user's agreement, ask for that and call `act(True)`."""
    from rewardlab.errors import Unconfirmed
    from rewardlab.workers.display import Display

    try:
        return act(False)
    except Unconfirmed as question:
        Display().agree(question.terms, yes)
    return act(True)


def _announce(name: str, place: str, as_json: bool) -> None:
    if as_json:
        print_json({name: place})
    else:
        say(place)


@commands.command()
def app(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Another trainer's logs, to follow live.")
    ] = None,
    sync: Annotated[
        str | None, typer.Option(metavar="REPO", help="A private Hub repo that keeps a copy of each run, or off.")
    ] = None,
) -> None:
    """Open the dashboard. GRADIO_SERVER_PORT sets its port.

    Example: rewardlab app --sync my-name/runs
    """
    if sync:
        from rewardlab.hub.sync import checked_sync_repo

        os.environ["REWARDLAB_SYNC"] = checked_sync_repo(sync, say) or "off"  # the workers read it too
    gc.disable()  # collecting while Gradio's many classes are made would slow the start by a quarter
    from rewardlab.ui.dashboard import launch

    gc.freeze()
    gc.enable()
    launch(folder)


@commands.command()
def push(
    run: RunName,
    repo: Annotated[str, typer.Option(help="The Hub repo, as name or owner/name. It is made if need be.")],
    public: Annotated[
        bool, typer.Option("--public", help="Let anyone see the repo. You are first told what goes out.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Agree to publishing, and to replacing another run or a README.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Upload a run's adapter and evidence to the Hub; a collection goes as a dataset.

    Example: rewardlab push collider-1 --repo my-name/collider-grpo
    """

    from rewardlab import api

    pushed = _asking_first(lambda agreed: api.load(run).push(repo, public=public, yes=agreed), yes)
    say(pushed.visibility, error=True)
    if as_json:
        print_json({"url": pushed.url, "public": pushed.is_public})
    else:
        say(pushed.url)


@commands.command()
def pull(
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A pushed run, as owner/name or its address.")],
    out: Annotated[Path | None, typer.Option(help="Default: the repo's name, under the evidence root.")] = None,
    as_json: Json = False,
) -> None:
    """Download a pushed run, to read or verify it. Nothing in it is run.

    Example: rewardlab pull my-name/collider-grpo
    """
    from rewardlab.hub.pull import pull_run
    from rewardlab.workers.display import Display

    with Display().bar() as show:
        show("Asking the Hub", None)
        folder = pull_run(repo, out, on_file=show)
    _announce("run", str(folder.path), as_json)


@commands.command(name="sync")
def sync_now(
    repo: Annotated[
        str | None, typer.Option(help="Also bring back this sync repo's runs. Default: REWARDLAB_SYNC.")
    ] = None,
) -> None:
    """Send the Hub what it missed while it was down, and bring back the synced runs that are not here.

    Example: rewardlab sync --repo my-name/runs
    """
    from rewardlab.hub import outbox, sync
    from rewardlab.store.folder import evidence_root

    failures = []
    if chosen := sync.sync_repo(repo):
        outbox.note_unsynced(chosen, evidence_root())
    for pending in outbox.pending_uploads():
        try:
            pending.settle()
        except RewardLabError as error:
            failures.append(error)
    if chosen:
        for line in sync.restore_runs(chosen, evidence_root()):
            say(line)
    if failures:
        raise failures[0]
    others = ", apart from runs that are under way" if any(outbox.pending_uploads()) else ""
    say(f"Nothing is left to send{others}.")


@commands.command()
def deploy(
    space: Annotated[str, typer.Option(help="The Space, as name or owner/name. It is made if need be.")],
    hardware: Annotated[str | None, typer.Option(help="Such as cpu-basic or l4x1. Default: unchanged.")] = None,
    env: Annotated[str | None, typer.Option(help="Your environment, as file.py:Class or module:Class.")] = None,
    requirements: Annotated[Path | None, typer.Option(help="More packages, which your environment needs.")] = None,
    public: Annotated[
        bool, typer.Option("--public", help="Make a new Space public, or deploy to one that is.")
    ] = False,
    share_token: Annotated[
        bool, typer.Option("--share-token", help="Give the Space your token as a secret, so that its runs are saved.")
    ] = False,
    pause_when_done: Annotated[
        bool, typer.Option("--pause-when-done", help="Pause the Space once its last run is on the Hub.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Agree to paid hardware, and to ending or replacing what is there.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Create or update a Hugging Face Space from this copy of Reward Lab.

    Example: rewardlab deploy --space my-name/reward-lab --env my_env.py:MyEnv --share-token
    """
    from rewardlab.hub import space as spaces
    from rewardlab.workers.display import Display

    plan = spaces.SpacePlan(space, hardware, env, requirements, public, share_token, pause_when_done)
    files = spaces.space_files(plan)
    if plan.is_paid:
        Display().agree(plan.cost, yes)
    _announce("url", _asking_first(lambda agreed: spaces.deploy(plan, files, overwrite=agreed), yes), as_json)
    if not share_token:
        say("A Space's disk is wiped on restart. Its runs are saved only if it has an HF_TOKEN secret.", error=True)
