import json
import os

import pytest

from rewardlab.hub import pull
from rewardlab.store.status import Worker


def test_a_pulled_run_verifies_and_its_adapter_plays(cli, signed_in, run, home):
    cli("push", run.name, "--repo", "lab")
    assert cli("pull", "https://huggingface.co/tester/lab").out.strip() == str(home / "lab")
    assert cli("verify", "lab", "--regenerate", 2).status == 0
    assert "already holds a run" in cli("pull", "tester/lab").refusal


def test_a_collection_is_pulled_from_its_dataset(cli, signed_in, tmp_path):
    cli("collect", "--episodes", 3, "--out", tmp_path / "a")
    cli("push", tmp_path / "a", "--repo", "tester/played")
    cli("pull", "tester/played", "--out", tmp_path / "b")
    assert (tmp_path / "b" / "episodes.jsonl").read_bytes() == (tmp_path / "a" / "episodes.jsonl").read_bytes()


def test_pushing_another_run_leaves_nothing_of_the_first(cli, signed_in, run):
    cli("push", run.name, "--repo", "lab")
    signed_in.repos["model", "tester/lab"]["LICENSE"] = b"the owner's own file"
    (run / "warm_eval.jsonl").unlink()
    cli("push", run.name, "--repo", "lab")
    assert {"LICENSE", "warm_eval.jsonl"} & signed_in.repos["model", "tester/lab"].keys() == {"LICENSE"}


def test_nothing_in_a_pulled_run_is_trusted(cli, signed_in, run, home, tmp_path):
    cli("push", run.name, "--repo", "lab")
    files, trap = signed_in.repos["model", "tester/lab"], tmp_path / "trap.py"
    trap.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record, honest = json.loads(files["run.json"]), set(run.published_files())
    record["config"]["env"] = f"{trap}:Env"
    files["run.json"] = json.dumps(record).encode()
    files["status.json"] = json.dumps({"state": "running", "worker": Worker.of(os.getpid()).model_dump()}).encode()
    unwanted = ["../outside.json", "adapter/../../up.json", "/abs.json", "adapter/adapter_model.bin", "env.py"]
    files.update(dict.fromkeys(unwanted, b"x"))
    assert cli("pull", "tester/lab").status == 0
    assert {path.relative_to(home / "lab").as_posix() for path in (home / "lab").rglob("*.*")} == honest
    assert sorted(path.name for path in home.iterdir()) == ["lab", "tiny"]
    assert "not running" in cli("stop", "lab").refusal and "outside code" in cli("resume", "lab").refusal
    assert "recomputed, not replayed" in cli("verify", "lab").out and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (None, "no repo"),
        ({"config.json": b"{}"}, "not a Reward Lab run"),
        ({"run.json": b'{"format_version": 99}'}, "Upgrade rewardlab"),
        ({"run.json": b" " * 200}, "larger than the limit"),
    ],
)
def test_what_is_not_a_run_is_refused_and_leaves_nothing(cli, signed_in, home, monkeypatch, files, cause):
    monkeypatch.setattr(pull, "MAX_RUN_BYTES", 100)
    if files:
        signed_in.repos["model", "tester/lab"] = files
    assert cause in cli("pull", "tester/lab").refusal
    assert not list(home.rglob("*"))
