"""Runs that earlier releases wrote. They are never regenerated: every later release must open them as they are."""

import json
import shutil

import pytest

import rewardlab
from rewardlab import load_episodes, seeds
from rewardlab.config import read_config_file
from rewardlab.episode import episode_line
from rewardlab.recipe import usual_config
from rewardlab.stats.log_rows import TRAINING_COLUMNS
from rewardlab.store.logs import append_rows, read_rows
from rewardlab.store.run_tasks import env_of
from rewardlab.store.upgrade import with_todays_graders
from rewardlab.ui.feed import Feed
from rewardlab.ui.sources import Sources
from support import ROOT
from support.files import contents
from support.surface import surface

RELEASED = ROOT / "tests" / "released"


@pytest.fixture
def first(home):
    return shutil.copytree(RELEASED / "format-1", home / "old")


def test_format_1_is_listed_charted_and_read_whole(cli, first, home):
    assert [(row["state"], row["env"]) for row in cli("runs", "--json").json] == [("finished", "collider-v1")]
    assert Feed(Sources(home)).run_rows({"sources": ["old"]})["series"]["old"]["log"]["columns"]["step"] == [1, 2]
    for path in first.glob("*.jsonl"):
        assert "".join(map(episode_line, load_episodes(path))) == path.read_text()
    stored = read_config_file(first / "run.json")
    assert usual_config(stored).model_dump().items() >= stored.items()


@pytest.mark.long
def test_format_1_verifies_with_its_adapter_and_its_report_rebuilds(cli, first):
    assert cli("verify", "old", "--regenerate", 2, "--json").json.items() >= {"ok": True, "replayed": True}.items()
    stored = json.loads((first / "before_after_metrics.json").read_text())
    rebuilt = cli("report", "old", "--json").json
    assert rebuilt.keys() >= stored.keys() and all(rebuilt[name] == stored[name] for name in ("pre", "post", "delta"))


def test_a_log_of_format_1_goes_on_with_the_columns_that_it_has(first):
    before = read_rows(log := first / "training_log.csv")
    append_rows(log, [dict.fromkeys(TRAINING_COLUMNS, 3)])
    assert read_rows(log) == [*before, dict.fromkeys(before[0], "3")] and len(before[0]) < len(TRAINING_COLUMNS)


@pytest.mark.parametrize(
    "path", [("post", "mean_reward"), ("pre", "mass_acc"), ("baselines", "random", "success_rate")]
)
def test_a_run_with_older_statistics_has_its_means_and_rates_checked_and_gets_todays_verdict(cli, first, path):
    verdict = cli("verify", "old", "--json").json["verdict"]
    assert verdict == cli("runs", "--json").json[0]["verdict"] == "inconclusive"
    metrics = place = json.loads((first / "before_after_metrics.json").read_text())
    for name in path[:-1]:
        place = place[name]
    place[path[-1]] += 1
    (first / "before_after_metrics.json").write_text(json.dumps(metrics))
    assert ".".join(path[-2:]) in cli("verify", "old").out
    assert cli("report", "old", "--json").json["rules"] == 3 and cli("verify", "old").status == 0


@pytest.mark.long
def test_a_run_of_format_1_that_was_stopped_halfway_resumes_and_verifies(cli, home):
    stopped = shutil.copytree(RELEASED / "format-1-stopped", home / "stopped")
    first_step = read_rows(stopped / "training_log.csv")
    assert cli("resume", "stopped").status == 0 and cli("verify", "stopped").status == 0
    assert [row["step"] for row in read_rows(stopped / "training_log.csv")[len(first_step) :]] == ["2"]


@pytest.mark.parametrize("name", ["Corridor", "Orders", "Chat", "Tools"])
def test_openenv_episodes_of_format_1_still_replay(cli, name):
    found = cli("verify", RELEASED / "format-1-openenv" / name, "--env", f"support.outside:{name}", "--json").json
    assert (found["problems"], found["replayed"]) == ([], True)


def test_every_released_name_and_flag_is_still_there():
    """What is given by position keeps its place."""
    then, now = json.loads((RELEASED / "surface.json").read_text()), surface()
    for kind in ("names", "commands"):
        assert {name: set(parts) - set(now[kind][name]) for name, parts in then[kind].items()} == {
            name: set() for name in then[kind]
        }
    for name in ("EnvSpec", "Observation", "Result", "Transition", "play_episode"):
        assert now["names"][name][: len(then["names"][name])] == then["names"][name]


@pytest.mark.parametrize("name", ["tasks", "sweep/setting-1-seed-0", "sweep/setting-2-seed-0"])
def test_runs_of_the_last_release_verify_with_their_adapters(cli, old, name):
    found = cli("verify", old(name).path, "--regenerate", 2, "--json").json
    assert (found["problems"], found["replayed"]) == ([], True)


@pytest.mark.long
def test_a_run_of_the_last_release_keeps_its_split_when_it_resumes_goes_on_or_is_tested(cli, old, home):
    run = old("stopped")
    final = [episode.task for episode in load_episodes(run / "pre_eval.jsonl")]
    assert cli("resume", run.path).status == 0 and cli("resume", run.path, "--steps", 13).status == 0
    assert [episode.task for episode in load_episodes(run / "post_eval.jsonl")] == final
    changed = ["--option", "prompt=Where to? {text}"]
    test = cli("test", run.path, *changed, "--json").json
    assert [episode.task for episode in load_episodes(f"{test['run']}/post_eval.jsonl")] == final
    flags = ["--tasks", "tickets.csv", "--reward", "exact", "--steps", 1, "--eval-episodes", len(final), *changed]
    assert cli("train", "--model", run.path, *flags, "--out", home / "next").status == 0
    assert [episode.task for episode in load_episodes(home / "next" / "post_eval.jsonl")] == final
    assert cli("verify", run.path).status == 0 == cli("verify", "next").status


def test_a_run_of_the_last_release_gets_todays_verdict_and_its_stored_figures_are_still_checked(cli, old):
    run = old("tasks")
    stored = json.loads((run / "before_after_metrics.json").read_text())
    metrics = rewardlab.load(run.path).metrics
    assert (metrics["verdict"], metrics["decoding"]["pre"]) == (stored["comparison"]["verdict"], 1)
    assert metrics["checks"]
    stored["comparison"]["p_value"] /= 2
    (run / "before_after_metrics.json").write_text(json.dumps(stored))
    assert "comparison.p_value" in cli("verify", run.path).out


def test_a_repo_that_the_last_release_pushed_is_pulled_and_verifies(cli, signed_in):
    files = contents(RELEASED / "5062756" / "pushed")
    signed_in.add_repo("model", "tester/lab", {name: content for name, content in files.items() if content})
    assert cli("pull", "tester/lab").status == 0 and cli("verify", "lab", "--json").json["replayed"]


def test_a_stored_run_keeps_its_graders_and_a_new_test_of_it_gets_todays(old, say):
    run = old("tasks")
    earlier = env_of(run)
    today = env_of(run, with_todays_graders(run.config_with_secrets()))
    bold = f"**{say(earlier, 'a', seed=seeds.FINAL.start).truth['answer']}**"
    assert [say(each, bold, seed=seeds.FINAL.start).success for each in (earlier, today)] == [False, True]
