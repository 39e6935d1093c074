import itertools
import shutil
import types

import pytest

from rewardlab.hub import backup, repos, sync, transport
from rewardlab.store import logs
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import read_status
from rewardlab.workers.control import delete_run
from support.running import wait_for
from support.tiny import as_flags, tiny_settings

SAVED = ("dataset", "tester/lab-runs")


@pytest.fixture
def train(cli, signed_in, tiny_model, home, monkeypatch):
    """On a Space with a token, and with every wait cut short."""
    monkeypatch.setenv("SPACE_ID", "tester/lab")
    monkeypatch.setenv("REWARDLAB_PAUSE_WHEN_DONE", "1")
    monkeypatch.setattr(sync, "INTERVAL_S", 0.2)
    monkeypatch.setattr(sync, "RETRY_DELAYS_S", (0.01,) * 3)
    monkeypatch.setattr(transport, "ANSWER_LIMIT_S", 4)
    return lambda *flags, **changes: cli(
        "train", *as_flags(tiny_settings(tiny_model, **changes)), *flags, "--out", home / "a"
    )


@pytest.mark.long
def test_after_a_wiped_disk_the_run_comes_back_and_resumes(cli, train, signed_in, original_run, home, monkeypatch):
    append, at_the_crash = logs.append_episodes, {}

    def crash_in_step_four(path, episodes):
        if episodes[0].step == 4:
            held = signed_in.repos
            wait_for(
                lambda: any(
                    data.count(b"\n") >= 3 for name, data in list(held.get(SAVED, {}).items()) if "training_log" in name
                )
            )
            at_the_crash.update(held[SAVED])
            raise RuntimeError("the machine is gone")
        append(path, episodes)

    with monkeypatch.context() as patch:
        patch.setattr(logs, "append_episodes", crash_in_step_four)
        train()
    signed_in.repos[SAVED], signed_in.space_calls = at_the_crash, []
    shutil.rmtree(home)

    assert list(sync.restore_runs("tester/lab-runs", home)) == ["Restored a from tester/lab-runs."]
    assert list(sync.restore_runs("tester/lab-runs", home)) == []
    assert read_status(RunFolder(home / "a")).state == "stopped" and signed_in.private[SAVED]
    assert "Resuming from the last checkpoint" in cli("resume", "a").err
    for name in ("train_episodes.jsonl", "post_eval.jsonl"):
        assert (home / "a" / name).read_bytes() == (original_run / name).read_bytes()
    saved = {name.partition("/")[2] for name in signed_in.repos[SAVED]}
    assert "adapter/adapter_model.safetensors" in saved and "checkpoint.safetensors" not in saved
    assert [call[:2] for call in signed_in.space_calls] == [("tester/lab", "pause")]

    delete_run(RunFolder(home / "a"))
    assert signed_in.repos[SAVED] == {}


@pytest.mark.long
def test_passing_trouble_is_shown_and_retried(train, signed_in, home, monkeypatch):
    append = logs.append_episodes

    def once_synced(path, episodes):  # else the run may end, which silences its uploads, while one still hangs
        wait_for(lambda: (read_status(RunFolder(home / "a")).sync or "").startswith("Synced"))
        append(path, episodes)

    monkeypatch.setattr(logs, "append_episodes", once_synced)
    signed_in.mishaps = [429, 500, "hang"]
    printed = train(steps=1)
    assert printed.status == 0
    for cause in ("limiting requests", "status 500", "Timeout"):
        assert cause in printed.err
    assert read_status(RunFolder(home / "a")).sync == "Synced to tester/lab-runs"


@pytest.mark.long
@pytest.mark.parametrize("status", [401, 503])
def test_a_hub_that_never_takes_the_run_stops_neither_training_nor_the_space(train, signed_in, home, status):
    signed_in.refuse_with = status
    assert train(steps=1).status == 0
    ended = read_status(RunFolder(home / "a"))
    assert ended.state == "finished" and ended.sync.startswith("Not synced: The Hub") and not signed_in.space_calls


def test_sync_is_on_by_default_only_on_a_space(signed_in, monkeypatch):
    assert (sync.sync_repo(), sync.sync_repo("me/copies")) == (None, "me/copies")
    monkeypatch.setenv("SPACE_ID", "tester/lab")
    assert (sync.sync_repo(), sync.sync_repo("off")) == ("tester/lab-runs", None)


def test_the_repo_is_created_once_however_often_a_run_is_sent(signed_in, run):
    for _ in range(3):
        backup.upload(run, "runs", backup.prefix_of(run))
    assert signed_in.creations == 1


@pytest.mark.parametrize("status", [409, 412])
def test_a_commit_that_meets_another_is_made_again(signed_in, run, monkeypatch, status):
    signed_in.troubles["commit"] = (status, "Another commit operation is in progress")
    monkeypatch.setattr(repos, "time", types.SimpleNamespace(sleep=lambda _: signed_in.troubles.clear()))
    assert backup.upload(run, "runs", backup.prefix_of(run)).startswith("Synced") and signed_in.commits == 1


def test_large_checkpoints_never_fill_a_free_accounts_quota(run, monkeypatch):
    with (run / "checkpoint.safetensors").open("wb") as checkpoint:
        checkpoint.truncate(644_000_000)
    times = [0.0]
    monkeypatch.setattr(sync, "time", types.SimpleNamespace(monotonic=lambda: times[-1]))
    pauses = sync.within_quota(itertools.repeat(sync.INTERVAL_S), run)
    while times[-1] < 36 * 3600:
        times.append(times[-1] + next(pauses))
    assert times[20] == 20 * sync.INTERVAL_S and len(times) * 0.644 < 50
