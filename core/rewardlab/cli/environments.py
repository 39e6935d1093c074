"""Commands for people who write environments."""

import shlex
from typing import Annotated, Any

import typer

from rewardlab.cli.flags import with_source_flags
from rewardlab.cli.terminal import Json, Options, print_json, print_table, say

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
@with_source_flags
def check(
    options: Options = None,
    model: Annotated[str | None, typer.Option(help="The model to try it with, or none. Default: as for train.")] = None,
    thinking: Annotated[int | None, typer.Option(min=0, help="Tokens of reasoning before a reply.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Show the first prompt, and say what would stop training or weaken the evidence. Exits with 1 on an error.

    Example: rewardlab check --tasks questions.csv --reward exact
    """

    from rewardlab import api
    from rewardlab.recipe import recipe_table
    from rewardlab.report.wording import trials_table
    from rewardlab.workers.display import Display

    with Display().bar() as show:
        show("Playing", None)
        result = api.check(model, thinking, options=options, **flags)
    if as_json:
        print_json(result)
    else:
        if result["prompt"]:
            reader = f"as {result['model']} reads it" if result["model"] else "before a model's chat template"
            say(f"The first prompt, {reader}:\n\n{result['prompt']}\n")
        if result["rewards"]:
            say("What the rewards give some replies:\n")
            print_table(trials_table(result["rewards"]))
            say("")
        for finding in result["findings"]:
            say(f"{finding['severity'].capitalize()} ({finding['check']}): {finding['message']}\n")
        if result["recipe"]:
            say(f"{recipe_table(result['recipe'])}\n")
        if result["calls"]:
            say(f"{result['calls']}\n")
        say(f"{result['env']} {'can' if result['ok'] else 'cannot yet'} be trained on.")
    raise typer.Exit(0 if result["ok"] else 1)
