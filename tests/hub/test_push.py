import json
import re
from pathlib import Path

import datasets
import pytest
from huggingface_hub import ModelCard

import rewardlab
from rewardlab.errors import Unconfirmed
from rewardlab.hub import transport
from support.hub import TOKEN
from support.running import run_apart


@pytest.fixture
def push(hub, tmp_path):
    def run(name, *flags, token=TOKEN):
        return run_apart("push", name, "--repo", "tester/lab", *flags, **hub.variables(tmp_path / "hf", token))

    return run


@pytest.mark.long
def test_push_uploads_adapter_and_evidence_once_and_the_cards_snippet_loads_it(
    push, hub, run, tmp_path, tiny_model, monkeypatch
):
    (run / "notes.txt").write_text("not for the world")
    assert push(run.name).stdout.strip() == f"{hub.url}/tester/lab"
    files = hub.repos["model", "tester/lab"]
    local = {path.relative_to(run.path).as_posix(): path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    card = ModelCard(files.pop("README.md").decode())
    sent = {name: content for name, content in local.items() if name not in ("notes.txt", "worker.log", ".lock")}
    sent = {name.removeprefix("adapter/"): content for name, content in sent.items()}
    changed = {Path(name).name for name in sent if files[name] != sent[name]}  # they name the base model's folder
    assert files.keys() == sent.keys() and changed <= {"run.json", "report.html", "adapter_config.json", "status.json"}
    assert hub.private["model", "tester/lab"] and not any(TOKEN.encode() in content for content in local.values())

    metrics = json.loads(files["before_after_metrics.json"])
    assert card.data.eval_results[0].metric_value == metrics["post"]["mean_reward"]
    assert (
        f"Verdict: {metrics['comparison']['verdict']}" in card.text and "constrained to the action schema" in card.text
    )
    files["README.md"] = card.content.encode()
    assert push(run.name).returncode == 0 and hub.commits == 1

    snippet = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1]
    check = "print(all(w.any() for n, w in model.named_parameters() if 'lora_B' in n), tokenizer.eos_token)"
    monkeypatch.chdir(Path(tiny_model).parent)
    loaded = run_apart(program=("-c", snippet + check), **hub.variables(tmp_path / "hf"))
    assert loaded.stdout.strip() == "True <|end|>", loaded.stderr


def test_a_collection_goes_out_as_a_dataset_that_loads(cli, push, hub, home, tmp_path):
    cli("collect", "--option", "difficulty=medium", "--episodes", 40, "--out", home / "played")
    assert push("played", "--public", "--yes").returncode == 0 and not hub.private["dataset", "tester/lab"]
    (copy := tmp_path / "copy").mkdir()
    for name, content in hub.repos["dataset", "tester/lab"].items():
        (copy / name).write_bytes(content)
    assert list(datasets.load_dataset(str(copy), cache_dir=str(tmp_path / "cache"))["train"]["seed"]) == list(range(40))


@pytest.mark.parametrize(
    ("token", "status", "cause"),
    [
        ("", None, "no Hugging Face token"),
        ("hf_" + "wrong" * 6, None, "did not accept"),
        (TOKEN, 403, "may not write"),
        (TOKEN, 429, "limiting"),
    ],
    ids=["no token", "wrong token", "forbidden", "rate limit"],
)
def test_a_refused_push_gets_one_line_without_the_token(push, hub, run, token, status, cause):
    hub.refuse_with = status
    done = push(run.name, token=token)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr and "hf_" not in done.stderr


def test_a_model_that_the_hub_does_not_have_gets_one_line(hub, home, tmp_path):
    done = run_apart("train", "--model", "nobody/nothing", **hub.variables(tmp_path / "hf"))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "Unknown model 'nobody/nothing'" in done.stderr
    assert not home.exists()


@pytest.mark.parametrize(
    ("held", "named"),
    [
        ({"run.json": b'{"created_at_utc": "2001"}'}, "another run"),
        ({"README.md": b"# My own words"}, "README"),
        ({"adapter_model.safetensors": b"trained elsewhere"}, "adapter_model.safetensors"),
    ],
)
def test_a_push_asks_before_it_replaces_anything(cli, signed_in, run, held, named):
    signed_in.add_repo("model", "tester/lab", held)
    assert named in (said := cli("push", run.name, "--repo", "lab").refusal) and "--yes" in said
    assert signed_in.repos["model", "tester/lab"] == held
    assert cli("push", run.name, "--repo", "lab", "--yes").status == 0
    assert held.items().isdisjoint(signed_in.repos["model", "tester/lab"].items())


def test_a_card_that_the_owner_edited_is_not_replaced_unasked(cli, signed_in, run):
    run.write_record(run.record().model_copy(update={"model_id": "owner/base", "model_revision": "a" * 40}))
    cli("push", run.name, "--repo", "lab")
    files = signed_in.repos["model", "tester/lab"]
    assert ModelCard(files["README.md"].decode()).data.base_model_relation == "adapter"
    files["README.md"] = files["README.md"].replace(b"## Use", b"## How I use it")
    assert "README" in cli("push", run.name, "--repo", "lab").refusal


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("model", ["push", "tiny", "--yes", "--repo"]),
        ("dataset", ["collect", "--sync"]),
        ("dataset", ["app", "--sync"]),
        ("space", ["deploy", "--yes", "--space"]),
    ],
)
def test_nothing_goes_to_a_public_repo_unless_that_was_asked_for(cli, signed_in, run, kind, command):
    signed_in.add_repo(kind, "tester/lab", {}, private=False)
    assert "tester/lab is public" in cli(*command, "lab").refusal and not signed_in.commits
    if kind != "dataset":
        assert cli(*command, "lab", "--public").status == 0 and signed_in.commits == 1


@pytest.mark.parametrize(
    ("route", "trouble", "told"),
    [
        ("commit", (403, "Private repository storage limit reached"), "storage limit reached. Free some storage"),
        ("batch", (403, "You have exceeded your storage quota"), "storage quota. Free some storage"),
        ("validate", (400, '"base_model" is not a valid model id'), "is not a valid model id"),
        ("create", (403, f"The token {TOKEN} is read-only"), "[token] is read-only"),
        ("revision", "hang", "did not answer in time"),
        ("tree", "hang", "did not answer in time"),
    ],
)
def test_the_hubs_own_reason_is_told_and_no_call_hangs(cli, signed_in, run, monkeypatch, route, trouble, told):
    if trouble == "hang":
        monkeypatch.setattr(transport, "ANSWER_LIMIT_S", 1.0)
    signed_in.troubles[route] = trouble
    assert told in cli("push", run.name, "--repo", "lab").refusal


def test_a_text_agrees_to_its_own_terms_and_to_no_others(signed_in, run):
    with pytest.raises(Unconfirmed) as asked:
        rewardlab.load(run.path).push("lab", public=True, yes="other terms")
    assert not signed_in.commits
    rewardlab.load(run.path).push("lab", public=True, yes=asked.value.terms)
    assert signed_in.commits == 1
