import json
import re

import datasets
import pytest
from huggingface_hub import ModelCard

from support.hub import TOKEN
from support.running import run_apart


@pytest.fixture
def push(hub, tmp_path):
    def run(name, *flags, token=TOKEN):
        return run_apart("push", name, "--repo", "tester/lab", *flags, **hub.variables(tmp_path / "hf", token))

    return run


def test_push_uploads_adapter_and_evidence_once_and_the_cards_snippet_loads_it(push, hub, run, tmp_path):
    (run / "notes.txt").write_text("not for the world")
    assert push(run.name).stdout.strip() == f"{hub.url}/tester/lab"
    files = hub.repos["model", "tester/lab"]
    local = {path.relative_to(run.path).as_posix(): path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    card = ModelCard(files.pop("README.md").decode())
    sent = {name: content for name, content in local.items() if name not in ("notes.txt", "worker.log", ".lock")}
    assert files == sent | {name.removeprefix("adapter/"): content for name, content in sent.items()}
    assert hub.private["model", "tester/lab"] and not any(TOKEN.encode() in content for content in local.values())

    metrics = json.loads(files["before_after_metrics.json"])
    assert card.data.eval_results[0].metric_value == metrics["post"]["mean_reward"]
    assert f"Verdict: {metrics['comparison']['verdict']}" in card.text and "held to the action schema" in card.text
    files["README.md"] = card.content.encode()
    assert push(run.name).returncode == 0 and hub.commits == 1

    for name in [name for name in files if name.startswith("adapter/")]:
        del files[name]
    snippet = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1]
    check = "print(all(w.any() for n, w in model.named_parameters() if 'lora_B' in n), tokenizer.eos_token)"
    loaded = run_apart(program=("-c", snippet + check), **hub.variables(tmp_path / "hf"))
    assert loaded.stdout.strip() == "True <|end|>", loaded.stderr


def test_a_collection_goes_out_as_a_dataset_that_loads(cli, push, hub, home, tmp_path):
    cli("collect", "--option", "difficulty=medium", "--episodes", 40, "--out", home / "played")
    assert push("played", "--public").returncode == 0 and not hub.private["dataset", "tester/lab"]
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
