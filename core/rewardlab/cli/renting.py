"""Bringing runs on rented hardware up to date."""

from collections.abc import Sequence

from rewardlab.cli.terminal import say


def catch_up_with_jobs(arguments: Sequence[str]) -> None:
    """Bring up to date the folders of the runs on rented hardware that this command will read."""
    if not arguments or arguments[0] in ("stop", "work", "job", "call") or {"-h", "--help"} & set(arguments):
        return
    from rewardlab.store import folder as names
    from rewardlab.store.status import status_as_written

    if arguments[0] == "runs":
        folders = list(names.list_runs(names.evidence_root()))
    else:
        named = (names.folder_with(names.RUN, word) for word in arguments[1:] if word[:1] not in ("", "~", "-"))
        folders = [names.RunFolder(path) for path in named if path]
    for folder in folders:
        if status_as_written(folder).is_away:
            from rewardlab.workers.rented.follow import Follower

            if trouble := Follower(folder).step():
                say(f"No news of the job of {folder.name}: {trouble}", error=True)
