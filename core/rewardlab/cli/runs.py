"""The list of runs."""

import typer

from rewardlab.cli.terminal import Json, print_json, print_table, say

commands = typer.Typer()


@commands.command()
def runs(as_json: Json = False) -> None:
    """List the runs under the evidence root (REWARDLAB_HOME, else ./evidence).

    Example: rewardlab runs --json
    """
    from rewardlab.analysis.overview import overview
    from rewardlab.store.folder import evidence_root, list_runs

    rows = [overview(folder) for folder in list_runs(evidence_root())]
    if as_json:
        print_json(rows)
    elif rows:
        rows = [row | {"state": f"{row['state']} on {row['on']}"} if row["on"] else row for row in rows]
        columns = ("name", "kind", "env", "state", "headline")
        print_table([["Name", "Kind", "Env", "State", "Verdict"], *([row[c] or "" for c in columns] for row in rows)])
    else:
        say(f"There are no runs under {evidence_root()}. Start one with: rewardlab train")
