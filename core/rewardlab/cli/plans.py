"""Commands that try a plan or a model on an environment, without training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardlab.cli.flags import source_from, with_source_flags
from rewardlab.cli.terminal import Json, Options, print_json, say
from rewardlab.config import PolicySettings
from rewardlab.errors import RewardLabError
from rewardlab.files import write_json
from rewardlab.seeds import MAX_SEED

commands = typer.Typer()

DEFAULT_ENV = "stellarator"
Seed = Annotated[int, typer.Option(min=0, max=MAX_SEED, help="The episode's seed.")]
Seeds = Annotated[str, typer.Option(help="Such as 0,1,2 or 0-9.")]
CompletionFile = Annotated[Path | None, typer.Option(help="A model's reply, with a plan somewhere in it.")]
PlanFile = Annotated[Path | None, typer.Option(help="A JSON array of actions.")]
OutputDir = Annotated[Path | None, typer.Option(help="Default: a folder under the evidence root.")]


def _environment(flags: dict[str, Any], options: list[str] | None) -> tuple[Any, Any]:
    from rewardlab.envs.registry import env_for, spec_of

    make_env = env_for(source_from(flags, options, DEFAULT_ENV))
    return make_env, spec_of(make_env)


def _tracked(description: str, items: Iterable[Any], total: int) -> Iterable[Any]:
    from rewardlab.workers.display import Display

    return Display().track(description, items, total)


def _one_file(completion_file: Path | None, action_plan_file: Path | None) -> Path:
    if (file := completion_file or action_plan_file) is None or (completion_file and action_plan_file):
        raise RewardLabError("Give one of --completion-file and --action-plan-file.")
    return file


def _publish(kind: str, folder: Path, record: dict[str, Any], spec: Any, as_json: bool) -> None:
    """Save and print a record; end with status 1 if an episode could not be played."""
    from rewardlab.cli import plan_lines
    from rewardlab.experiment import plans

    path = plans.save_stamped(kind, folder, record)
    entries = record.get("episodes", [record])
    traces = [entry.get("trace", entry) for entry in entries]
    if as_json:
        print_json({"path": str(path), **record})
    else:
        head = [plan_lines.summary_line(record)] if "summary" in record else []
        say("\n".join([str(path), *head, *(line for trace in traces for line in plan_lines.trace_lines(trace, spec))]))
    for warning in plan_lines.warnings(record):
        say(warning, error=True)
    if any(entry.get("error") or trace["error"] for entry, trace in zip(entries, traces, strict=True)):
        raise typer.Exit(1)


@commands.command()
@with_source_flags
def prompt(
    options: Options = None,
    seed: Seed = 0,
    output_file: Annotated[Path | None, typer.Option(help="Default: standard output.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Write the prompt that asks a model for a whole plan, as JSON.

    Example: rewardlab prompt --seed 0 --output-file prompt.json
    """
    from rewardlab.experiment.plans import prompt_record

    record = prompt_record(_environment(flags, options)[0], seed)
    if output_file:
        output_file.parent.mkdir(parents=True, exist_ok=True)
        write_json(output_file, record)
    if output_file and not as_json:
        say(str(output_file))
    else:
        print_json(record)


@commands.command()
@with_source_flags
def replay(
    options: Options = None,
    seed: Seed = 0,
    completion_file: CompletionFile = None,
    action_plan_file: PlanFile = None,
    output_dir: OutputDir = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Play a plan on one seed.

    Example: rewardlab replay --seed 0 --completion-file reply.txt
    """
    from rewardlab.experiment import plans

    source = _one_file(completion_file, action_plan_file)
    make_env, spec = _environment(flags, options)
    plan, folder = plans.read_plan(source, spec), plans.output_folder("llm_rollout", output_dir)
    (rollout,) = plans.play_plan(make_env, plan, [seed])
    _publish("llm_rollout", folder, plans.replay_record(source, plan, rollout), spec, as_json)


@commands.command()
@with_source_flags
def monitor(
    options: Options = None,
    seeds: Seeds = "0,1,2",
    completion_file: CompletionFile = None,
    action_plan_file: PlanFile = None,
    output_dir: OutputDir = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Play one plan on several seeds, and show every reward term.

    Example: rewardlab monitor --seeds 0,1,2 --action-plan-file plan.json
    """
    from rewardlab.experiment import plans

    source, chosen = _one_file(completion_file, action_plan_file), plans.parse_seeds(seeds)
    make_env, spec = _environment(flags, options)
    plan, folder = plans.read_plan(source, spec), plans.output_folder("llm_monitor", output_dir)
    rollouts = list(_tracked("Playing", plans.play_plan(make_env, plan, chosen), len(chosen)))
    _publish("llm_monitor", folder, plans.monitor_record(source, plan, rollouts), spec, as_json)


@commands.command()
@with_source_flags
def evaluate(
    options: Options = None,
    seeds: Seeds = "0,1,2",
    completion_command: Annotated[
        str | None, typer.Option(help="A shell command: the prompt is its input, and its output the reply.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="Instead: random, expert, a model id or folder, a run, or an endpoint's URL.")
    ] = None,
    endpoint_model: Annotated[str | None, typer.Option(help="For an endpoint. Default: its only model.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Requests to it at once. Default: 8.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Where a reply is truncated.")] = None,
    thinking: Annotated[int | None, typer.Option(help="Tokens of reasoning before a reply.")] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="turns|plan", help="Default: plan; turns for free text; a run's own mode.")
    ] = None,
    label: Annotated[str, typer.Option(help="A name for the model, kept in the file.")] = "model",
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds for each reply of a command or endpoint.")] = 300,
    output_dir: OutputDir = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Ask a model for a plan on each seed, and play it.

    Example: rewardlab evaluate --seeds 0-9 --completion-command 'python ask_my_model.py'
    """
    from rewardlab.experiment import plans
    from rewardlab.rollout.loop import play
    from rewardlab.rollout.policies.choice import make_policy, trained_mode
    from rewardlab.rollout.policies.command import CommandPolicy
    from rewardlab.rollout.policy import Policy

    if bool(completion_command) == bool(policy):
        raise RewardLabError("Give one of --completion-command and --policy.")
    chosen = plans.parse_seeds(seeds)
    make_env, spec = _environment(flags, options)
    mode = (
        mode
        or (policy and trained_mode(policy))
        or ("turns" if spec.text_field or spec.adaptation.reply_tool else "plan")
    )
    limits = {"concurrency": concurrency, "timeout": timeout, "max_tokens": max_tokens, "thinking": thinking}
    settings = PolicySettings.parse({"mode": mode, "endpoint_model": endpoint_model, **limits})
    player: Policy = (
        make_policy(policy, spec, settings)
        if policy
        else CommandPolicy(str(completion_command), timeout, settings.mode)
    )
    folder = plans.output_folder("llm_evaluate", output_dir)
    rollouts = list(_tracked("Evaluating", play(make_env, player, chosen), len(chosen)))
    _publish("llm_evaluate", folder, plans.evaluate_record(label, completion_command, player, rollouts), spec, as_json)
