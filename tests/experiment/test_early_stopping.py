import types

import peft
import pytest
import torch
import transformers

from rewardlab import play_episode
from rewardlab.experiment import early_stopping, training_run
from rewardlab.store.logs import read_columns
from support.toys import Echo


@pytest.fixture
def sums(tmp_path):
    (file := tmp_path / "sums.csv").write_text(
        "question,answer\n" + "".join(f"{n}+{n}?,{2 * n}\n" for n in range(500, 600))
    )
    return "--tasks", file, "--reward", "exact", "--option", "max_tokens=2"


@pytest.mark.long
def test_a_run_with_no_signal_ends_early_says_what_to_try_and_verifies(cli, train, sums):
    run, _ = train(*sums, warm_start="none", steps=50, tasks_per_step=8, group_size=2, eval_every_steps=3)
    assert read_columns(run / "checkpoint_evals.csv")["step"] == [0, 3, 5]
    assert "There is no signal. Most replies were truncated" in (run / "report.html").read_text()
    assert cli("verify", run.path).status == 0


@pytest.mark.parametrize(
    ("reply", "wins", "advice"),
    [
        (lambda task: "stick", False, "collapsed to one reply"),
        (str, False, "no longer explores"),
        (str, True, "solved"),
    ],
)
def test_other_causes_of_equal_rewards_are_told_apart(reply, wins, advice):
    def episode(task):
        return play_episode(lambda prompt: reply(task), env=Echo).model_copy(update={"group": task, "success": wins})

    pace, episodes = early_stopping.Pace(), [episode(task) for task in range(8) for _ in range(2)]
    for step, equal in enumerate([1, 1, 0.9, 1, 1, 1, 1, 1], start=1):
        assert pace.ended is None
        pace.note_step(step, episodes, equal, 0)
    assert advice in pace.ended.reason


@pytest.mark.long
def test_minutes_end_grpo_by_the_clock_with_the_learning_rate_run_down(cli, train, monkeypatch):
    """Each step takes a minute of the run's clock."""
    skipped, step = [0], training_run.train_step
    monkeypatch.setattr("rewardlab.workers.progress.Progress.elapsed_s", property(lambda self: skipped[0]))
    monkeypatch.setattr(early_stopping, "SILENT_STEPS", 100)
    monkeypatch.setattr("rewardlab.experiment.evaluation.time", types.SimpleNamespace(monotonic=lambda: skipped[0]))

    def slow_step(*given):
        skipped[0] += 60
        return step(*given)

    monkeypatch.setattr(training_run, "train_step", slow_step)
    run, _ = train("--minutes", 4.5, steps=100, warm_start="none", learning_rate=0.001, warmup_updates=0)
    rates = read_columns(run / "training_log.csv")["learning_rate"]
    assert rates == pytest.approx([0.001 * (1 - seconds / 260) for seconds in (0, 60, 120, 180)], rel=1e-3)
    assert read_columns(run / "training_log.csv")["epoch"] == [0.25, 0.5, 0.75, 1]
    assert "time was up" in run.record().ended.reason and cli("verify", run.path).status == 0


def test_an_export_loads_by_itself_and_is_the_trained_model(cli, run, tiny_model, tmp_path):
    assert cli("export", run.path, "--out", tmp_path / "merged").status == 0
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")("Search the channel.", return_tensors="pt")
    merged, base = (
        transformers.AutoModelForCausalLM.from_pretrained(each)(**ids).logits
        for each in (tmp_path / "merged", tiny_model)
    )
    trained = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(tiny_model), run / "adapter"
    )
    assert torch.allclose(merged, trained(**ids).logits, atol=1e-4) and not torch.allclose(merged, base, atol=1e-2)
    assert not list((tmp_path / "merged").glob("adapter*"))
    assert "not an empty folder" in cli("export", run.path, "--out", tmp_path / "merged").refusal
