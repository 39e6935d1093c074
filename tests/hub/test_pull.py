import hashlib
import json
import os

import pytest

from rewardlab.hub import pull
from rewardlab.hub.repos import repo_id
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Worker
from support import ROOT
from support.hub import TOKEN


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


@pytest.mark.parametrize(
    "address",
    [
        " tester/lab/ ",
        "huggingface.co/tester/lab",
        "https://hf.co/tester/lab?library=peft#use",
        "https://huggingface.co/tester/lab/tree/main",
        "https://huggingface.co/tester/lab/blob/main/run.json",
        "http://www.huggingface.co/datasets/tester/lab/viewer/default/train",
        "hf://datasets/tester/lab",
        "git@hf.co:tester/lab.git",
        "git clone https://huggingface.co/tester/lab",
    ],
)
def test_every_usual_form_of_an_address_names_the_repo(address):
    assert repo_id(address) == "tester/lab"


@pytest.mark.parametrize("address", ["", "a b", "https://example.org/tester/lab", "../..", f"https://me:{TOKEN}@x/y"])
def test_what_is_no_address_gets_one_line(cli, signed_in, address):
    assert "is not a repo" in (said := cli("pull", address).refusal) and TOKEN not in said


def test_repos_that_the_first_release_pushed_and_synced_still_open(cli, signed_in, home, monkeypatch):
    released = RunFolder(ROOT / "tests" / "released" / "format-1")
    files = {name: path.read_bytes() for name, path in released.published_files().items()}
    mark = hashlib.sha256(released.record().created_at_utc.encode()).hexdigest()[:8]
    signed_in.add_repo("model", "tester/pushed", files, private=False)
    signed_in.add_repo("dataset", "tester/runs", {f"{mark}_synced/{name}": data for name, data in files.items()})
    with monkeypatch.context() as anonymous:
        anonymous.setenv("HF_TOKEN", "")
        assert cli("pull", "tester/pushed").status == 0
    assert cli("sync", "--repo", "runs").status == 0
    for name in ("pushed", "synced"):
        assert RunFolder(home / name).published_files().keys() == files.keys() and cli("verify", name).status == 0
