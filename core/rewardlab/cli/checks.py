"""Commands that weigh evidence."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardlab.cli.flags import given_flags, source_from, with_source_flags
from rewardlab.cli.terminal import (
    Json,
    Options,
    Require,
    RunName,
    SecretOptions,
    print_json,
    print_table,
    require_verdict,
    say,
)

commands = typer.Typer()

MAX_PROBLEMS_SHOWN = 30
RewardColumn = Annotated[str | None, typer.Option(help="The column that holds the reward. Default: guessed.")]


@commands.command()
def compare(
    pre: Annotated[Path, typer.Argument(help="Before: a file of episodes, a run, or a folder of repeats.")],
    post: Annotated[Path, typer.Argument(help="After.")],
    reward_column: RewardColumn = None,
    pair_on: Annotated[
        list[str] | None, typer.Option(help="Columns that name a task, such as task_id,episode_index; or none.")
    ] = None,
    require: Require = None,
    as_json: Json = False,
) -> None:
    """Say whether reward differs between two runs, or two episode files, ours or anyone's.

    Example: rewardlab compare pre_eval.jsonl post_eval.jsonl
    """
    from rewardlab import api
    from rewardlab.cli.results import print_comparison

    result = api.compare(pre, post, reward_column=reward_column, pair_on=pair_on or [])
    if as_json:
        print_json(result.to_dict())
    else:
        print_comparison(result)
    require_verdict(require, result.verdict)


@commands.command(name="test")
@with_source_flags
def try_on_other_tasks(
    run: RunName,
    options: Options = None,
    episodes: Annotated[int | None, typer.Option(min=2, max=10_000, help="A side. Default: as in the run.")] = None,
    rival: Annotated[list[str] | None, typer.Option(help="few-shot, sft, a model, a run or a URL; repeatable.")] = None,
    endpoint_model: Annotated[str | None, typer.Option(help="For a rival that is an endpoint.")] = None,
    eval_temperature: Annotated[float | None, typer.Option(help="Of both sides; 0 is greedy.")] = None,
    require: Require = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Give a finished run a verdict on other tasks, and store it with the run. What is not given is the run's own.

    Example: rewardlab test collider-1 --option difficulty=medium
    """
    from rewardlab import api
    from rewardlab.cli.results import print_outcome
    from rewardlab.store.folder import RunFolder

    flags |= {"rival": rival, "endpoint_model": endpoint_model, "eval_temperature": eval_temperature}
    test = api.load(run).test(episodes, options=options, **given_flags(flags))
    print_outcome(RunFolder(test.path), as_json)
    require_verdict(require, test.verdict)


@commands.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="A training log: CSV, Excel, JSON, Parquet, TensorBoard or printed.")],
    step_column: Annotated[str | None, typer.Option(help="The column that holds the step. Default: guessed.")] = None,
    reward_column: RewardColumn = None,
    as_json: Json = False,
) -> None:
    """Show what is understood of any trainer's log.

    Example: rewardlab inspect trainer_state.json
    """
    from rewardlab.importers.curve import inspect_log

    found = inspect_log(file, step_column, reward_column)
    if as_json:
        print_json(found)
        return
    shown = {name: ", ".join(v) if isinstance(v, list) else v for name, v in found.items() if name != "warnings"}
    print_table([[name, "–" if value in (None, "") else str(value)] for name, value in shown.items()])
    for warning in found["warnings"]:
        say(f"Note: {warning}")


@commands.command()
def report(run: RunName, require: Require = None, as_json: Json = False) -> None:
    """Rebuild a run's metrics, figures, samples and report.html from its episodes and logs.

    Example: rewardlab report example-collider
    """
    from rewardlab.cli.results import print_outcome, print_repeats
    from rewardlab.cli.sweeps import print_sweep
    from rewardlab.experiment.sweeps.folder import find_sweep
    from rewardlab.experiment.sweeps.ranking import rank
    from rewardlab.report.writing import write_report
    from rewardlab.store.folder import REPEATS, SWEEP, find_run, folder_with

    if folder_with(SWEEP, run):
        print_sweep(sweep := find_sweep(run), as_json)
        require_verdict(require, (rank(sweep)["winner"] or {}).get("verdict"))
    elif group := folder_with(REPEATS, run):
        require_verdict(require, print_repeats(group, as_json))
    else:
        metrics = write_report(folder := find_run(run))
        print_outcome(folder, as_json)
        require_verdict(require, metrics.verdict)


@commands.command()
@with_source_flags
def verify(
    run: RunName,
    options: SecretOptions = None,
    regenerate: Annotated[int, typer.Option(min=0, help="Let the saved adapter play this many episodes again.")] = 0,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Replay a run's episodes and recompute its figures. Exits with 1 if anything differs.

    Outside code is run only if you name it again, with --env, --reward or --tools.

    Example: rewardlab verify example-collider
    """

    from rewardlab import api

    result = api.load(run).verify(regenerate, options=options, **flags)
    problems = result.problems
    if as_json:
        print_json({"ok": not problems, **dataclasses.asdict(result)})
    elif problems:
        more = [f"… and {len(problems) - MAX_PROBLEMS_SHOWN} more"] if len(problems) > MAX_PROBLEMS_SHOWN else []
        say("\n  ".join(["Not verified:", *problems[:MAX_PROBLEMS_SHOWN], *more]))
    else:
        how = "replayed and recomputed" if result.replayed else "recomputed, not replayed"
        say("\n  ".join([f"Verified: {how}.", *result.checked]))
        if result.unchecked:
            say("\n  ".join(["Not checked:", *result.unchecked]))
    raise typer.Exit(1 if problems else 0)


@commands.command()
@with_source_flags
def audit(
    options: Options = None,
    episodes: Annotated[
        int | None, typer.Option(min=30, max=100_000, help="For each search. Default: 1500, or 100 if slow.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Look for ways to earn reward without doing the task. Exits with 1 on a finding.

    Example: rewardlab audit --env my_env.py:MyEnv
    """
    from rewardlab.checks.audit import Audit
    from rewardlab.envs.registry import env_for
    from rewardlab.stats.amounts import amount
    from rewardlab.workers.display import Display

    make_env = env_for(source_from(flags, options))
    with Display().bar() as show:
        result = Audit(make_env, episodes).run(lambda name: show(f"Probing: {name}", None))
    if as_json:
        print_json(result)
    else:
        rows = [
            [amount("reward", p["mean_reward"]), amount("rate", p["success_rate"]), p["what"]] for p in result["probes"]
        ]
        print_table([["Reward", "Success", f"Probe ({result['episodes_per_probe']} episodes each)"], *rows])
        findings = [f"Finding ({finding['check']}): {finding['message']}" for finding in result["findings"]]
        say("\n".join(["", *(findings or ["No shortcut and no leak found."]), *result["notes"]]))
    raise typer.Exit(1 if result["findings"] else 0)
