"""Commands that show a run to others: the dashboard and the Hub."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from rewardlab.cli.terminal import Json, Run, print_json, say
from rewardlab.errors import RewardLabError

commands = typer.Typer()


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
) -> None:
    """Open the dashboard. GRADIO_SERVER_PORT sets its port.

    Example: rewardlab app
    """
    gc.disable()  # collecting while Gradio's many classes are made would slow the start by a quarter
    from rewardlab.ui.dashboard import launch

    gc.freeze()
    gc.enable()
    launch(folder)


@commands.command()
def push(
    run: Run,
    repo: Annotated[str, typer.Option(help="The Hub repo, as name or owner/name. It is made if need be.")],
    public: Annotated[bool, typer.Option("--public", help="Make a new repo public. Default: private.")] = False,
    as_json: Json = False,
) -> None:
    """Upload a run's adapter and evidence to the Hub; a collection goes as a dataset.

    Example: rewardlab push collider-1 --repo my-name/collider-grpo
    """
    from rewardlab.hub.push import push_run
    from rewardlab.store.folder import find_run

    _announce("url", push_run(find_run(run), repo, public=public), as_json)


@commands.command()
def pull(
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A pushed run, as owner/name.")],
    out: Annotated[Path | None, typer.Option(help="Default: the repo's name, under the evidence root.")] = None,
    as_json: Json = False,
) -> None:
    """Download a pushed run, to read or verify it. Nothing in it is run.

    Example: rewardlab pull my-name/collider-grpo
    """
    from rewardlab.hub.pull import pull_run

    _announce("run", str(pull_run(repo, out).path), as_json)


@commands.command()
def deploy(
    space: Annotated[str, typer.Option(help="The Space, as name or owner/name. It is made if need be.")],
    hardware: Annotated[str | None, typer.Option(help="Such as cpu-basic or l4x1. Default: unchanged.")] = None,
    env: Annotated[str | None, typer.Option(help="Your environment, as file.py:Class or module:Class.")] = None,
    requirements: Annotated[Path | None, typer.Option(help="More packages, which your environment needs.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Make a new Space public. Default: private.")] = False,
    share_token: Annotated[
        bool, typer.Option("--share-token", help="Give the Space your token as a secret, so that its runs are saved.")
    ] = False,
    pause_when_done: Annotated[
        bool, typer.Option("--pause-when-done", help="Pause the Space once its last run is on the Hub.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Agree to paid hardware without being asked.")] = False,
    as_json: Json = False,
) -> None:
    """Create or update a Hugging Face Space from this copy of Reward Lab.

    Example: rewardlab deploy --space my-name/reward-lab --env my_env.py:MyEnv --share-token
    """
    from rewardlab.hub import space as spaces

    plan = spaces.SpacePlan(space, hardware, env, requirements, public, share_token, pause_when_done)
    files = spaces.space_files(plan)
    question = f"{hardware} is billed for every minute that the Space is up."
    if plan.is_paid and not (yes or (sys.stdin.isatty() and typer.confirm(f"{question} Go on?", err=True))):
        raise RewardLabError(f"{question} Nothing was done; add --yes to agree.")
    _announce("url", spaces.deploy(plan, files), as_json)
    if not share_token:
        say("A Space's disk is wiped on restart. Its runs are saved only if it has an HF_TOKEN secret.", error=True)
