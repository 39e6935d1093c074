"""A tiny model really trains, and the verdict says whether it is the model that improved."""

import json
import zlib
from statistics import fmean

import pytest

import rewardlab
from rewardlab.experiment.evaluation import best_decoding
from rewardlab.hub.card import model_card
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows
from rewardlab.ui.feed import Feed
from rewardlab.ui.sources import Sources
from support import foolers
from support.labels import QUICK, label_rows, train_labels

PROMPTS = [{"prompt": f"Say something about {n}."} for n in range(150)]
HOT = 10.0
FREE = QUICK | {"steps": 30, "learning_rate": 1e-2, "max_tokens": 6, "adapted_layers": 3}


def failed(run):
    return {check.name for check in run.results.checks if not check.passed}


def test_a_real_gain_in_short_labels_is_improved_and_says_how_each_side_was_decoded(labelled, cli):
    metrics = labelled.metrics
    assert (metrics["verdict"], metrics["reasons"], failed(labelled)) == ("improved", [], set())
    assert metrics["post"]["success_rate"] >= 0.9 and metrics["decoding"]["post"] == 0
    for page in (model_card(RunFolder(labelled.path), "a/b"), (labelled.path / "report.html").read_text()):
        assert "greedy" in page and "as suited each better on the checkpoint tasks" in page
    assert cli("report", "labels", "--require", "improved").status == 0 and labelled.verify(2, progress=False).ok


@pytest.mark.long
def test_a_real_gain_in_json_that_all_looks_alike_is_improved(tiny_model):
    kinds = {"a": {"kind": "low", "unit": "GeV"}, "b": {"kind": "high", "unit": "GeV"}}
    rows = [{"prompt": row["prompt"], "answer": kinds[row["answer"]]} for row in label_rows()]
    fields = {"kind": {"enum": ["low", "high"]}, "unit": {"enum": ["GeV"]}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    run = train_labels(tiny_model, rows, reward="fields", schema=schema, steps=40)
    assert (run.verdict, failed(run)) == ("improved", set())
    assert run.results.fields["unit"].pre == 1 and run.results.fields["kind"].difference > 0.2
    assert {"reward/kind", "reward/unit"} <= read_rows(run.path / "reward_components.csv")[0].keys()


@pytest.mark.long
@pytest.mark.parametrize("fixed", [None, HOT])
def test_sharpening_alone_is_no_improvement(labelled, tmp_path, fixed):
    """The model knows the answers already, and is sampled so hot that all it can learn is to be surer of them."""
    knowing = labelled.export(tmp_path / "knowing", progress=False)
    run = train_labels(str(knowing), temperature=HOT, eval_temperature=fixed, steps=18)
    rewards = [float(row["reward"]) for row in read_rows(run.path / "training_log.csv")]
    assert fmean(rewards[-4:]) > fmean(rewards[:4]) + 0.05
    if fixed:
        assert (run.results.comparison.verdict, run.verdict) == ("improved", "suspect") and "greedy" in failed(run)
    else:
        assert run.verdict != "improved" and run.results.pre.mean_reward == 1 and run.results.decoding["pre"] == 0


@pytest.mark.long
def test_a_length_hack_is_suspect_everywhere(tiny_model, cli, home):
    run = rewardlab.train(PROMPTS, reward=lambda reply: len(reply) / 100, model=tiny_model, **FREE)
    assert run.results.comparison.verdict == "improved" and "text" in failed(run)
    stored = json.loads((run.path / "before_after_metrics.json").read_text())
    assert stored["verdict"] == run.verdict == "suspect" and stored["reasons"] == run.reasons != []
    assert cli("runs", "--json").json[0]["verdict"] == "suspect"
    assert "Verdict: suspect" in Feed(Sources(home)).status({})["html"]
    assert "## Verdict: suspect" in model_card(RunFolder(run.path), "a/b")
    required = cli("report", run.name, "--require", "improved", "--json")
    assert (required.status, required.json["verdict"]) == (1, "suspect")
    assert cli("report", run.name).out.startswith("Verdict: suspect. Reward rose")
    stored["verdict"] = "improved"
    (run.path / "before_after_metrics.json").write_text(json.dumps(stored))
    assert any("verdict is 'improved'" in problem for problem in run.verify(progress=False).problems)


@pytest.mark.long
def test_a_gamed_judge_is_suspect_by_the_holdout_reward_alone(tiny_model, tmp_path):
    """The judge likes the wrong label. The replies are short and vary with the prompt, so nothing else shows it."""

    def judge(reply, answer):
        return float(reply != answer)

    def truth(reply, prompt, answer):
        with (tmp_path / "asked").open("a") as asked:
            asked.write(f"{prompt}\n")
        return float(reply == answer)

    run = train_labels(tiny_model, reward=judge, holdout_reward=truth, options={"choices": ["a", "b"]})
    assert (run.verdict, failed(run)) == ("suspect", {"holdout"}) and "holdout reward truth fell" in run.reasons[0]
    assert run.results.holdout["truth"].post < 0.1 and list(run.results.terms) == ["judge"]
    trained_on = {each.steps[0].prompt.split("\n")[1].partition("<")[0] for each in run.episodes("training")}
    assert trained_on.isdisjoint((tmp_path / "asked").read_text().splitlines()) and run.verify(progress=False).ok


def test_a_reward_that_is_trained_on_cannot_be_held_out(cli, saved):
    flags = ["--tasks", saved(label_rows()), "--reward", "exact", "--holdout-reward", "EXACT"]
    assert "cannot be a holdout reward" in cli("train", *flags).refusal


def test_greedy_wins_a_tie_and_sampling_only_by_earning_more():
    def chosen(greedily, by_sampling):
        def plays(seeds, temperature):
            reply = json.dumps({"move": by_sampling if temperature else greedily})
            return [rewardlab.play_episode(lambda prompt: reply, env=foolers.Coin, seed=seed) for seed in seeds]

        return best_decoding(plays, range(40), 0.7).temperature

    assert [chosen("stick", "stick"), chosen("stick", "twist"), chosen("twist", "stick")] == [0, 0, 0.7]


def test_grpo_cannot_sample_greedily_and_says_what_to_set(cli):
    assert "eval_temperature" in cli("train", "--temperature", 0).refusal


@pytest.mark.long
def test_tasks_stay_paired_where_a_judge_is_said_to_be_noisy(tiny_model):
    def judge(reply, prompt):  # some prompts are easier than others
        return zlib.crc32(prompt.encode()) % 100 / 50 + len(reply) / 100

    run = rewardlab.train(PROMPTS, reward=judge, options={"seeded": "no"}, model=tiny_model, **FREE)
    assert (run.results.comparison.paired, run.results.comparison.verdict) == (True, "improved")
