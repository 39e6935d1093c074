"""Commands that show a run to others: the dashboard and the Hub."""

from pathlib import Path
from typing import Annotated

import typer

from rewardlab.cli.terminal import Json, Run, print_json, say

commands = typer.Typer()


@commands.command()
def app(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Another trainer's logs, to follow live.")
    ] = None,
) -> None:
    """Open the dashboard. GRADIO_SERVER_PORT sets its port.

    Example: rewardlab app
    """
    from rewardlab.ui.dashboard import launch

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
    from rewardlab.evidence.folder import find_run
    from rewardlab.hub.push import push_run

    url = push_run(find_run(run), repo, public=public)
    if as_json:
        print_json({"url": url})
    else:
        say(url)
