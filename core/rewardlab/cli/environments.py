"""Commands for people who write environments."""

import shlex
import socket
from typing import Annotated

import typer

from rewardlab.cli.terminal import Env, Json, Options, print_json, progress_bar, say
from rewardlab.config import parse_options
from rewardlab.errors import RewardLabError

commands = typer.Typer()


@commands.command()
def new(name: Annotated[str, typer.Argument(help="The file's name, without .py.")], as_json: Json = False) -> None:
    """Write a small working environment to start from.

    Example: rewardlab new guess
    """
    from rewardlab.envs.starter import write_starter

    env = write_starter(name)
    if as_json:
        print_json({"env": env})
    else:
        commands = "".join(f"\n  rewardlab {command} --env {shlex.quote(env)}" for command in ("check", "train"))
        say(f"Wrote {env.rpartition(':')[0]}. Next:{commands}")


@commands.command()
def check(env: Env = "collider", options: Options = None, as_json: Json = False) -> None:
    """Say what would stop training or weaken the evidence. Exits with 1 on an error.

    Example: rewardlab check --env http://localhost:8000
    """
    from rewardlab.checks.readiness import check_environment
    from rewardlab.envs.registry import env_factory

    with progress_bar() as bar:
        bar.add_task("Playing at random", total=None)
        result = check_environment(env_factory(env, parse_options(options or [])))
    if as_json:
        print_json(result)
    else:
        for finding in result["findings"]:
            say(f"{finding['severity'].capitalize()} ({finding['check']}): {finding['message']}\n")
        say(f"{result['env']} {'can' if result['ok'] else 'cannot yet'} be trained on.")
    raise typer.Exit(0 if result["ok"] else 1)


@commands.command()
def serve(
    env: Env = "collider",
    options: Options = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to the network, with no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    sessions: Annotated[int | None, typer.Option(min=1, max=1024, help="At once. Default: as the spec says.")] = None,
) -> None:
    """Serve an environment over OpenEnv, for other trainers.

    Example: rewardlab serve --env collider --port 8000
    """
    import uvicorn

    from rewardlab.envs.adapters.openenv.server import openenv_app
    from rewardlab.envs.registry import env_factory

    app = openenv_app(env_factory(env, parse_options(options or [])), sessions)
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RewardLabError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from error
    say(f"Serving {env} at http://{host}:{listening.getsockname()[1]}", error=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
