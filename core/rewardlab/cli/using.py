"""Commands that use a trained model."""

import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardlab.addresses import is_loopback
from rewardlab.cli.flags import given_flags, source_from, with_source_flags
from rewardlab.cli.terminal import Json, Options, RunName, SecretOptions, print_json, say
from rewardlab.config import Device, parse_options
from rewardlab.errors import RewardLabError
from rewardlab.words import printable

if TYPE_CHECKING:
    from rewardlab.envs.contract import Message
    from rewardlab.serving.answering import RunModel

commands = typer.Typer()

KEY_VARIABLE = "REWARDLAB_API_KEY"
Where = Annotated[Device, typer.Option(help="Where the model runs.")]
Code = Annotated[str | None, typer.Option(help="The run's own, if it has moved or the run came from elsewhere.")]


def _load(run: str, named: dict[str, Any], options: list[str] | None, device: str, *, plays: bool) -> "RunModel":
    from rewardlab.store.folder import find_run
    from rewardlab.workers.display import Display
    from rewardlab.workers.using import load_model, trusted_prompting

    folder = find_run(run)
    folder.give_secrets(parse_options(options or []))
    return load_model(trusted_prompting(folder, given_flags(named), plays=plays), device, Display())


@commands.command()
def predict(
    run: RunName,
    file: Annotated[Path, typer.Argument(help="CSV, Excel, JSONL, JSON, Parquet, or text with a prompt a line.")],
    out: Annotated[Path, typer.Option(help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file.")],
    sheet: Annotated[str | None, typer.Option(help="Of a workbook.")] = None,
    tools: Code = None,
    agent: Code = None,
    env: Code = None,
    options: SecretOptions = None,
    device: Where = "auto",
    as_json: Json = False,
) -> None:
    """Answer every row of a file once, in order. The rows keep their columns, and get one more: reply.

    Example: rewardlab predict tickets-1 new.csv --out answered.csv
    """
    from rewardlab import api

    named = {"tools": tools, "agent": agent, "env": env, "options": options, "sheet": sheet}
    written = api.load(run).predict(file, out, device=device, **given_flags(named))
    if as_json:
        print_json({"path": str(written)})
    else:
        say(str(written))


def _typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("\n> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()) or line.strip() in ("/exit", "/quit"):
            return
        if line.strip():
            yield line.strip()


def _reply_to(model: "RunModel", text: str, history: list["Message"]) -> None:
    """Print the reply as it is written."""
    from rewardlab.chat.calls import without_reasoning
    from rewardlab.workers.using import typed_row

    prompting, shown = model.prompting, 0

    def show(so_far: str) -> bool:
        nonlocal shown
        new = without_reasoning(so_far).rstrip("\ufffd")[shown:]
        print(printable(new), end="", flush=True)
        shown += len(new)
        return False

    row = typed_row(prompting, text)
    if prompting.factory:
        (found,) = model.answer([row])
    else:
        chat = [*history, {"role": "user", "content": text}] if history else prompting.messages(row)
        (found,) = model.replies([chat], show)
        if prompting.is_a_conversation and found.reply is not None:
            history[:] = [*chat, {"role": "assistant", "content": found.reply}]
    if found.reply is None:
        raise RewardLabError(str(found.error))
    print(printable(found.reply[shown:]), flush=True)


@commands.command()
def chat(
    run: RunName,
    tools: Code = None,
    agent: Code = None,
    env: Code = None,
    options: SecretOptions = None,
    device: Where = "auto",
) -> None:
    """Talk to a run's model. A run that is not finished answers from its best checkpoint.

    Example: rewardlab chat tickets-1
    """
    model = _load(run, {"tools": tools, "agent": agent, "env": env}, options, device, plays=True)
    memory = "/reset forgets the chat" if model.prompting.is_a_conversation else "Each prompt stands alone"
    say(f"Type a prompt. {memory}, and /exit or Ctrl-D ends.", error=True)
    history: list[Message] = []
    for line in _typed_lines():
        try:
            if line == "/reset":
                history.clear()
            else:
                _reply_to(model, line, history)
        except (RewardLabError, ValueError) as error:
            say(f"No reply: {error}", error=True)


@commands.command()
def export(
    run: RunName,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    env: Code = None,
    options: SecretOptions = None,
    as_json: Json = False,
) -> None:
    """Write a run's model as weights that transformers loads by themselves.

    They come with its system prompt, generation settings, and schema or answers. A run that is not finished gives its
    best checkpoint so far.

    Example: rewardlab export tickets-1 --out my-model
    """
    from rewardlab import api

    out = api.load(run).export(out, **given_flags({"env": env, "options": options}))
    if as_json:
        print_json({"path": str(out)})
    else:
        say(str(out))


def _listen(host: str, port: int) -> tuple[socket.socket, str]:
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise RewardLabError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a short reply waits for an acknowledgement
    return listening, f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"


@commands.command()
@with_source_flags
def serve(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run, whose model is served.")] = None,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 opens it to the network. A model then needs a key; an environment has none.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(help=f"That a model's clients must send. Default: {KEY_VARIABLE}.")
    ] = None,
    device: Where = "auto",
    options: Options = None,
    sessions: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Of an environment, at once. Default: as its spec says.")
    ] = None,
    **flags: Any,
) -> None:
    """Serve a run's model behind OpenAI's API; or, with no run, an environment over OpenEnv, for other trainers.

    Example: rewardlab serve tickets-1 --port 8000
    """
    if run is None:
        import uvicorn

        from rewardlab.envs.registry import require_openenv

        require_openenv()
        from rewardlab.envs.adapters.openenv.server import openenv_app
        from rewardlab.envs.registry import env_for

        if api_key:
            raise RewardLabError("An environment is served with no key. --api-key is for a run's model.")
        app = openenv_app(env_for(source := source_from(flags, options)), sessions)
        listening, url = _listen(host, port)
        say(f"Serving {source.tasks or source.env} at {url}", error=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
        return
    key = (api_key or os.environ.get(KEY_VARIABLE, "")).strip()
    if not key and not is_loopback(host):
        raise RewardLabError(f"Others can reach {host}, so it needs a key. Set {KEY_VARIABLE}, or give --api-key.")
    listening, url = _listen(host, port)
    with listening:
        model = _load(run, flags, options, device, plays=False)
        from rewardlab.serving import server
        from rewardlab.serving.engine import Engine

        engine, folder = Engine(model), model.prompting.folder
        say(f"Serving {folder.name} at {url}/v1", error=True)
        server.serve(engine, server.api_app(engine, folder, key or None), listening)
