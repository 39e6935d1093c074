"""Printing a comparison, or what a finished job found."""

from pathlib import Path

from rewardlab.api import Run
from rewardlab.cli.terminal import print_json, print_table, say
from rewardlab.report import wording
from rewardlab.report.overview import collection_summary
from rewardlab.report.repeats import spread_sentence, spread_table, write_repeats_report
from rewardlab.report.results_view import verdict_view
from rewardlab.stats.metrics import read_metrics
from rewardlab.stats.results import FileComparison
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.run_tasks import stored_tasks

WORST_SHOWN = 5


def print_comparison(found: FileComparison) -> None:
    say(f"Verdict: {found.verdict}. {wording.verdict_sentence(found.comparison)}\n")
    print_table(wording.results_table(found))
    say("\n".join(["", f"Method: {found.comparison.method}.", *found.warnings]))


def _print_verdict(folder: RunFolder) -> None:
    view = verdict_view(folder, read_metrics(folder))
    checks = [f"  {'✓' if check.passed else '✗'} {check.finding}" for check in view["checks"]]
    say(
        "\n".join([f"Verdict: {view['verdict']}. {view['headline']}", *checks, "", view["decoding"], *view["findings"]])
    )
    for test in view["tests"]:
        say(f"{test['title']}. {test['text']}")
    for table in filter(None, [view["table"], view["rivals"]]):
        say("")
        print_table(table)
    if changes := view["changes"]:
        say(f"\nTasks: {', '.join(f'{count:,} {name}' for name, count in changes.items())}.")
    for part in (part for part in view["breakdown"] if len(part.rows) > 2):
        if part.sliced_by and len(part.rows) > WORST_SHOWN + 1:
            say(f"\n{part.title}, the worst {WORST_SHOWN} of {len(part.rows) - 1}:")
            print_table(part.rows[: WORST_SHOWN + 1])
        else:
            say(f"\n{part.title}:")
            print_table(part.rows)
    notes = [view["sentence"], f"Method: {view['method']}.", *view["caveats"]]
    say("\n".join(["", *notes, f"Report: {folder / names.REPORT}"]))


def print_outcome(folder: RunFolder, as_json: bool) -> None:
    if as_json:
        print_json({"run": str(folder.path), **Run(folder.path).metrics})
    elif folder.record().kind != "collect":
        _print_verdict(folder)
    else:
        say(f"{folder / names.COLLECTED_EPISODES}\n{wording.collection_sentence(collection_summary(folder))}")
        if (folder / names.TASKS).exists() and (info := stored_tasks(folder).info).is_split:
            rows = f"{info.counts['training']:,} of {sum(info.counts.values()):,} rows"
            say(f"They are on the {rows} that are not held out. To answer every row once, use: rewardlab predict")


def print_repeats(group: Path, as_json: bool) -> str:
    """Write and print the report on a folder of repeats, and return their verdict."""
    spread = write_repeats_report(group)
    if as_json:
        print_json({"run": str(group), **spread.to_dict()})
    else:
        say(f"Verdict: {spread.verdict}. {spread_sentence(spread)}\n")
        print_table(spread_table(spread.runs))
        say(f"\nReport: {group / names.REPORT}")
    return spread.verdict
