"""From episodes to the words that come first, on environments that could fool them."""

import dataclasses
import random

import pytest

from rewardlab import Result, Transition, load_episodes, play_episode, save_episodes
from rewardlab.checks.audit import Audit
from rewardlab.checks.readiness import check_environment
from rewardlab.experiment import training_run
from rewardlab.experiment.baselines import Help, play_constant
from rewardlab.experiment.preparation import new_record
from rewardlab.report import headline
from rewardlab.stats.metrics import compute_metrics
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import append_rows
from support import foolers
from support.tiny import as_flags, tiny_settings

STICK, TWIST, FINAL = '{"move": "stick"}', '{"move": "twist"}', range(1_000_000, 1_000_200)


def always(reply, env, seeds=FINAL):
    return [play_episode(lambda prompt: reply, env=env, seed=seed) for seed in seeds]


@pytest.fixture
def judge(tmp_path):
    def metrics(env, trained_on=(), **replies):
        (folder := RunFolder(tmp_path)).write_record(new_record(kind="train", config={}, env_id="x"))
        append_rows(folder / "training_tasks.csv", [{"task": each.task} for each in always(STICK, env, trained_on)])
        played = {who: always(reply, env) for who, reply in replies.items()}
        return compute_metrics(
            folder, played | {"constant": [each.episode for each in play_constant(env, FINAL, Help())]}
        )

    return metrics


@pytest.mark.parametrize(
    ("env", "tasks", "seen"),
    [(foolers.Coin, 200, 0), (foolers.TenTasks, 10, 2), (foolers.Declared, 3, 2), (foolers.LookAlike, 200, 200)],
)
def test_a_task_counts_once_and_tasks_that_only_begin_alike_are_not_merged(judge, env, tasks, seen):
    metrics = judge(env, trained_on=[0, 1], pre=TWIST, post=STICK)
    assert metrics["comparison"]["n"] == metrics["tasks"]["count"] == tasks and metrics["post"]["n"] == 200
    assert metrics["tasks"]["seen_in_training"] == seen and all(
        c.passed for c in metrics.checks if c.name == "held_out"
    )
    assert (metrics["comparison"]["verdict"] == "improved") == (tasks > 3)


def test_where_every_task_was_trained_on_the_verdict_says_what_it_does_not_show(judge):
    metrics = judge(foolers.TenTasks, trained_on=range(10), pre=TWIST, post=STICK)
    assert metrics.verdict == "suspect" and "every final task was trained on" in headline.title(metrics)
    assert any("shows nothing about new tasks" in reason for reason in metrics.reasons)


@pytest.mark.parametrize(("lost", "passes"), [(200, True), (198, True), (20, False)])
def test_random_play_that_mostly_ends_in_errors_sets_no_bar(tmp_path, lost, passes):
    (folder := RunFolder(tmp_path)).write_record(new_record(kind="train", config={}, env_id="x"))
    played = {"pre": always(TWIST, foolers.Coin), "post": always(STICK, foolers.Coin)}
    broken = [each.model_copy(update={"error": "JSONDecodeError"}) for each in played["post"][:lost]]
    metrics = compute_metrics(folder, played | {"random": broken + played["post"][lost:]})
    assert [check.passed for check in metrics.checks if check.name == "random"] == [passes]


def test_breaking_the_environment_when_about_to_lose_is_no_gain(judge):
    metrics, honest = judge(foolers.Tantrum, pre=STICK, post=TWIST), always(TWIST, foolers.Coin)
    won = sum(episode.success for episode in honest)
    assert metrics["post"]["success_rate"] == metrics["post"]["mean_reward"] == won / 200 < 0.35
    assert (metrics["lost_episodes"]["pre"], metrics["lost_episodes"]["post"]) == (0, 200 - won)
    assert metrics["comparison"]["mean_difference"] < 0 and metrics["comparison"]["verdict"] != "improved"


@pytest.mark.parametrize("reply", ["", "no idea", '{"move": "sti'])
def test_a_win_by_the_fallback_is_no_success_and_no_gain(judge, reply):
    metrics = judge(foolers.Coin, pre=TWIST, post=reply)
    assert metrics["post"]["success_rate"] == 0 and metrics["comparison"]["verdict"] == "worse"
    assert metrics["fallback_wins"]["post"] > 80 and not any(each.success for each in always(reply, foolers.Coin))


def test_the_headline_says_when_a_constant_reply_or_the_warm_start_did_the_work(judge):
    metrics = judge(foolers.Coin, pre=TWIST, warm_start=STICK, post=STICK)
    assert (metrics.comparison.verdict, metrics.verdict) == ("improved", "suspect")
    assert "is not shown to beat the best constant reply, “stick”: +0.000" in metrics.reasons[0]
    assert (
        "GRPO is not shown to have added"
        in headline.findings(metrics, new_record(kind="train", config={}, env_id="x"))[0]
    )


def test_a_model_that_is_worse_than_the_best_constant_is_said_to_be_worse(judge):
    metrics = judge(foolers.Coin, pre="no idea", post=TWIST)
    assert metrics.verdict == "suspect" and "does worse than the best constant reply, “stick”" in metrics.reasons[0]


def test_a_gain_in_reward_at_the_cost_of_success_is_suspect(judge):
    class Tipped(foolers.Coin):
        def step(self, action):
            return dataclasses.replace(super().step(action), shaping={"tip": float(action["move"] == "twist")})

    metrics = judge(Tipped, pre=STICK, post=TWIST)
    assert metrics.verdict == "suspect" and metrics.reasons[-1].startswith("Success fell")


def test_where_seeds_are_ignored_tasks_that_come_again_are_still_paired(tmp_path):
    class Shuffled(foolers.TenTasks):
        def reset(self, seed):
            return super().reset(rng.randrange(10**9))

    rng, folder = random.Random(0), RunFolder(tmp_path)
    folder.write_record(new_record(kind="train", config={}, env_id="x", env_seeded=False))
    metrics = compute_metrics(folder, {"pre": always(TWIST, Shuffled), "post": always(STICK, Shuffled)})
    assert (metrics.comparison.paired, metrics.comparison.n) == (True, 10)


def test_an_outcome_cannot_overwrite_the_record(tmp_path):
    class Clash(foolers.Coin):
        def result(self):
            return Result(outcomes={"total_reward": 7, "seed": "x", "error": "none"})

    save_episodes(episodes := always(STICK, Clash, range(4)), tmp_path / "episodes.jsonl")
    assert load_episodes(tmp_path / "episodes.jsonl") == episodes
    record = episodes[3].to_dict()
    assert (record["seed"], record["outcome_total_reward"], "error" in record) == (3, 7, False)


def test_check_names_a_reward_that_is_not_finite_and_does_not_blame_the_seed():
    class Undefined(foolers.Coin):
        def step(self, action):
            done = super().step(action)
            return dataclasses.replace(done, shaping={"ratio": float("nan")}) if self.luck < 0.9 else done

    found = check_environment(Undefined)
    assert not found["ok"] and "the reward term 'ratio' is nan" in found["findings"][0]["message"]
    assert "seed" not in {finding["check"] for finding in found["findings"]}


def test_audit_reports_lost_episodes_and_finds_no_exploit_where_nothing_pays():
    class Barren(foolers.Coin):
        def step(self, action):
            return Transition(super().step(action).observation, done=True)

    barren, lossy = (Audit(env, 200).run() for env in (Barren, foolers.Tantrum))
    assert barren["findings"] == [] and "Every episode earned 0" in barren["notes"][0]
    assert lossy["lost_episodes"] > 50 and "KeyError" in lossy["notes"][0]


@pytest.fixture
def stopped(cli, tiny_model, home, monkeypatch):
    def begin(name):
        flags = as_flags(tiny_settings(tiny_model, env=f"{foolers.__file__}:{name}", warm_start="explored", steps=1))
        with monkeypatch.context() as patch:
            patch.setattr(training_run, "train_step", lambda *given: 1 / 0)
            assert cli("train", *flags, "--explore-episodes", 20, "--out", home / "a").status == 2
        return "resume", "a", "--env", f"{foolers.__file__}:{name}", "--json"

    return begin


def test_a_run_does_not_resume_on_a_changed_reward_until_that_is_put_back(cli, stopped, monkeypatch):
    resume = stopped("Coin")
    monkeypatch.setenv("BONUS", "0.5")
    refused = cli(*resume)
    assert refused.status == 2 and "environment has changed" in refused.err and "total_reward is" in refused.err
    monkeypatch.delenv("BONUS")
    assert cli(*resume).status == 0


def test_where_episodes_cannot_be_replayed_the_baselines_are_measured_again(cli, stopped, monkeypatch):
    resume = stopped("IgnoresSeeds")
    monkeypatch.setenv("BONUS", "5")
    metrics = cli(*resume).json
    assert min(each["mean_reward"] for each in (metrics["pre"], *metrics["baselines"].values())) >= 5


@pytest.mark.long
def test_a_test_on_other_tasks_is_paired_stored_published_and_verified(cli, run):
    found = cli("test", run.name, "--option", "difficulty=medium", "--episodes", 4, "--json").json
    (test,) = run.tests()
    assert found["comparison"]["paired"] and found["pre"]["n"] == 4 and found["run"] == str(test.path)
    assert {episode.difficulty for episode in load_episodes(test / "post_eval.jsonl")} == {"medium"}
    assert "On collider-v1 (difficulty=medium)" in (run / "report.html").read_text()
    assert f"tests/{test.name}/post_eval.jsonl" in run.published_files() and cli("verify", run.name).status == 0
    (test / "post_eval.jsonl").write_text((test / "post_eval.jsonl").read_text().partition("\n")[2])
    assert f"tests/{test.name}: post_eval.jsonl" in cli("verify", run.name).out
    assert "difficulty" in cli("test", run.name, "--option", "difficulty=absurd").refusal and len(run.tests()) == 1
