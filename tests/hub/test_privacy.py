"""Nothing private is stored or sent."""

import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rewardlab import load_episodes
from rewardlab.hub import backup, outbox, sync
from rewardlab.hub.outgoing import shared_copy
from rewardlab.store.checkpoint import Checkpoint
from rewardlab.store.folder import RunFolder
from rewardlab.store.uploads import keep
from rewardlab.workers.control import delete_run, deletion_question, prepare_again
from support import ROOT
from support.files import contents, holding, tickets, unzipped, write_lines, write_table
from support.tiny import as_flags, tiny_settings

OLD = ROOT / "tests" / "released" / "5062756"
PUSHED, SYNCED = ("model", "tester/lab"), ("dataset", "tester/runs")
PRIVATE = {"customer_email": "buyer{}@example.com", "internal_note": "card ending 77{}"}
FAILING = """
import os, zlib

def judge(completions, **kwargs):
    if len(completions[0]) > 2 and zlib.crc32(completions[0].encode()) % 3 == 0:
        raise RuntimeError({error!r}.replace("KEY", os.environ[{variable!r}]))
    return [len(completions[0]) * float(kwargs["urgency"][0])]
"""


def everything_sent(cli, hub, run):
    """By a public push, by sync and in a zip."""
    assert cli("push", run.path, "--repo", "lab", "--public", "--yes").status == 0
    backup.upload(run, "tester/runs", backup.prefix_of(run))
    with tempfile.TemporaryDirectory() as scratch:
        zipped = contents(shared_copy(run, Path(scratch)).path)
    pushed = hub.repos.get(PUSHED) or hub.repos["dataset", "tester/lab"]
    return dict(pushed), dict(hub.repos[SYNCED]), zipped


@pytest.mark.long
def test_unread_columns_are_not_kept_and_a_push_names_no_path(cli, train, signed_in, tmp_path, tiny_model):
    file = write_table(tmp_path / "desk.csv", tickets(**PRIVATE))
    run, _ = train("--tasks", file, "--reward", "exact", steps=1)
    assert holding(contents(run.path), "@example.com", "card ending", *PRIVATE) == []
    pushed, _, zipped = everything_sent(cli, signed_in, run)
    assert holding(pushed | zipped, tmp_path, tiny_model) == []
    assert {"README.md", "run.json", "report.html"} <= set(holding(pushed, "desk.csv"))
    assert cli("pull", "tester/lab").status == 0 and cli("verify", "lab", "--regenerate", 2).status == 0


@pytest.mark.long
def test_a_secret_option_is_stored_nowhere_and_resume_says_how_to_give_it(cli, stop_at, tiny_model, home, monkeypatch):
    flags = ["--env", f"{OLD / 'keyed.py'}:Keyed", *as_flags(tiny_settings(tiny_model, warm_start="none"))]
    stop_at(3, "train", *flags, "--option", "api_key=made-up-1357", "--out", home / "first")
    run = RunFolder(shutil.move(home / "first", home / "moved"))  # this process knows the key by the old folder
    assert "--option api_key=…" in cli("resume", "moved").refusal
    assert "no secret of it" in cli("resume", "moved", "--option", "colour=red").refusal
    assert cli("resume", "moved", "--option", "api_key=made-up-1357").status == 0
    assert holding(contents(run.path), "made-up-1357") == []
    shutil.move(run.path, home / "again")
    assert not cli("verify", "again", *flags[:2], "--json").json["replayed"]
    monkeypatch.setenv("REWARDLAB_OPTION_API_KEY", "made-up-1357")
    assert cli("verify", "again", *flags[:2], "--json").json["replayed"]


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    key=st.from_regex(r"[a-z]{4}\d[A-Za-z0-9_-]{6,30}", fullmatch=True),
    variable=st.sampled_from(["JUDGE_API_KEY", "SCORER_TOKEN", "GRADER_SECRET", "UNTELLING"]),
    error=st.sampled_from(["429 for 'https://a.example/?k=KEY'", "{'Authorization': 'Bearer KEY'}", "x-api-key: KEY"]),
    columns=st.lists(st.from_regex(r"zq[a-z_]{4,10}", fullmatch=True), min_size=1, max_size=3, unique=True),
    write=st.sampled_from([write_table, write_lines]),
)
def test_planted_secrets_and_unused_columns_are_in_nothing_that_is_shared(
    cli, signed_in, tiny_model, monkeypatch, tmp_path, key, variable, error, columns, write
):
    place = Path(tempfile.mkdtemp(dir=tmp_path))
    rows = tickets(urgency="{}", **{name: f"planted-cell-{name}-{{}}" for name in columns})
    file = write(place / ("tasks.csv" if write is write_table else "tasks.jsonl"), rows)
    (reward := place / "judge.py").write_text(FAILING.format(error=error, variable=variable))
    signed_in.repos.clear()
    with monkeypatch.context() as patch:
        patch.setenv(variable, key)
        flags = ["--tasks", file, "--reward", f"{reward}:judge", "--policy", tiny_model, "--max-tokens", 6]
        assert cli("collect", *flags, "--episodes", 20, "--out", place / "run").status == 0
    assert any(episode.error for episode in load_episodes(place / "run" / "episodes.jsonl"))
    assert holding(contents(place / "run"), key) == []
    pushed, synced, zipped = everything_sent(cli, signed_in, RunFolder(place / "run"))
    assert holding(pushed | zipped, key, "planted-cell", place, *columns) == [] == holding(synced, key)
    assert b"urgency" in pushed["tasks/rows.jsonl"] and holding(synced, "planted-cell")  # **kwargs could read them


@pytest.mark.parametrize(
    ("name", "private", "code"),
    [
        ("tasks", ["@example.com", "card ending"], []),
        ("judged", ["made-up-judge-4821"], ["--reward", "judge.py:judge"]),
        ("keyed", ["made-up-option-9376"], ["--env", "keyed.py:Keyed", "--option", "api_key=made-up-other"]),
    ],
)
def test_what_the_last_release_stored_is_kept_back_and_the_rest_verifies(cli, signed_in, old, name, private, code):
    run = old(name)
    stored = (run / "run.json").read_text()
    (run / "run.json").write_text(stored.replace("/srv/desk/judge.py", str(Path("judge.py").absolute())))
    before = contents(run.path)
    assert holding(before, *private)
    pushed, synced, zipped = everything_sent(cli, signed_in, run)
    assert holding(pushed | zipped, *private, "@example.com", "card ending", "/srv/desk", Path.cwd()) == []
    assert holding(synced, *private) == [] and "report.html" in pushed
    assert contents(run.path).items() >= before.items()
    assert cli("pull", "tester/lab").status == 0
    for copy in ("lab", run.path):
        assert cli("verify", copy, *code, "--json").json.items() >= {"ok": True, "replayed": True}.items()


def test_a_stopped_run_of_the_last_release_resumes_from_its_cleaned_backup(cli, signed_in, old, home):
    run = old("stopped")
    first, *rest = (run / "train_episodes.jsonl").read_text().splitlines(keepends=True)
    steps = {"steps": json.loads(first)["steps"], "error": "429 for https://a.example/?key=made-up-a-long-one-12345"}
    lost = json.dumps(json.loads(first) | steps, separators=(",", ":")) + "\n"
    (run / "train_episodes.jsonl").write_text("".join([lost, *rest]))
    checkpoint = Checkpoint.load(run)
    checkpoint.place.sizes["train_episodes.jsonl"] += len(lost) - len(first.encode())
    checkpoint.save(run / "checkpoint.safetensors")
    backup.upload(run, "tester/runs", backup.prefix_of(run))
    assert holding(signed_in.repos[SYNCED], "made-up", "@example.com") == []
    assert list(sync.restore_runs("tester/runs", home)) and cli("resume", "stopped").status == 0
    config, trained = run.record().config, load_episodes(home / "stopped" / "train_episodes.jsonl")
    assert len(trained) == config["steps"] * config["tasks_per_step"] * config["group_size"]


def test_publishing_first_says_what_goes_out_and_the_result_says_who_can_see_it(cli, signed_in, old):
    push = ("push", old("tasks").path, "--repo", "lab")
    rows = (old("tasks") / "tasks/rows.jsonl").read_text().count("\n")
    asked = cli(*push, "--public").refusal
    assert f"{rows} rows of tickets.csv, with the columns label, text;" in asked and "--yes" in asked
    assert "episodes, which hold their prompts, replies and answers" in asked and not signed_in.repos
    assert "The repo is private" in cli(*push).err and signed_in.private[PUSHED]

    signed_in.repos[PUSHED]["tasks/rows.jsonl"] = b"an earlier push, with buyer1@example.com"
    signed_in.head(PUSHED)
    assert "private now" in cli(*push, "--public").refusal and signed_in.private[PUSHED]
    published = cli(*push, "--public", "--yes", "--json")
    assert published.json["public"] and f"{rows} rows" in published.err and "anyone can see it" in published.err
    assert not signed_in.private[PUSHED] and len(signed_in.stored(PUSHED, "rows.jsonl")) == 1


def test_a_private_repo_stays_so_if_it_holds_other_files_or_the_hub_refuses(cli, signed_in, run):
    signed_in.add_repo(*PUSHED, {"notes.txt": b"mine"})
    assert "notes.txt" in cli("push", run.name, "--repo", "lab", "--public", "--yes").refusal
    signed_in.repos[PUSHED], signed_in.troubles["settings"] = {}, 403
    done = cli("push", run.name, "--repo", "lab", "--public", "--yes")
    assert done.status == 2 and "still private" in done.err and signed_in.private[PUSHED]


def test_the_card_says_truly_where_the_prompts_are(cli, signed_in, old):
    files = everything_sent(cli, signed_in, old("judged"))[0]
    card = files["README.md"].decode()
    assert "`train_episodes.jsonl`, which holds its training episodes" in card and "train_episodes.jsonl" in files
    assert "`post_eval.jsonl` holds the final episodes" in card and "constrained to" not in card
    assert "code of the task is not in this repo" in card and "--reward judge.py" in card


def test_deleting_a_rented_run_that_was_resumed_here_deletes_its_copy(cli, signed_in, tiny_model, home, tmp_path):
    signed_in.schedules = False
    flags = ["--tasks", write_table(tmp_path / "t.csv", tickets(**PRIVATE)), "--reward", "exact"]
    flags += as_flags(tiny_settings(tiny_model, steps=1))
    assert cli("train", *flags, "--on", "t4-small", "--yes", "--detach", "--out", home / "a").status == 0
    held = signed_in.repos["dataset", "tester/rewardlab-jobs"]
    bundle = unzipped(io.BytesIO(next(content for path, content in held.items() if path.endswith(".zip"))))
    assert holding(held | bundle, "buyer1@example.com") == []
    assert cli("stop", "a").status == 0 and cli("resume", "a", "--on", "local").status == 0
    assert "its copy on the Hub, in tester/rewardlab-jobs" in deletion_question(RunFolder(home / "a"))
    assert delete_run(RunFolder(home / "a")) is None and signed_in.repos["dataset", "tester/rewardlab-jobs"] == {}
    assert not list(outbox.pending_uploads())


@pytest.mark.long
def test_uploads_come_back_after_the_disk_is_wiped(cli, stop_at, signed_in, tiny_model, home, tmp_path, monkeypatch):
    (reward := tmp_path / "brief.py").write_text("def brief(reply, label): return (label in reply) - len(reply) / 100")
    chats = [{"prompt": row["text"], "completion": row["label"], "author": "ada@example.com"} for row in tickets()]
    files = (write_table(tmp_path / "desk.csv", tickets(**PRIVATE)), reward, write_lines(tmp_path / "c.jsonl", chats))
    tasks, reward, chats = (keep(home, file) for file in files)
    flags = as_flags(tiny_settings(tiny_model, warm_start="file", warm_start_file=chats, max_tokens=4))
    flags += ["--tasks", tasks, "--reward", f"{reward}:brief", "--sync", "runs", "--out", home / "a"]
    stop_at(3, "train", *flags)
    assert cli("sync").status == 0 and holding(signed_in.repos[SYNCED], "@example.com") == []

    shutil.rmtree(home)
    monkeypatch.setenv("REWARDLAB_HOME", os.fspath(root := tmp_path / "new disk"))
    assert "Restored a" in cli("sync", "--repo", "runs").out
    (restored,) = RunFolder(root / "a").record().config["reward"]
    assert "outside code" in cli("resume", "a").refusal
    assert cli("resume", "a", "--reward", restored).status == 0 == cli("verify", "a", "--reward", restored).status
    earlier = RunFolder(root / "a")
    assert prepare_again(earlier, earlier.record().config, []).record().env_id == earlier.record().env_id
