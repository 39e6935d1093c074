"""Starting and going on with runs of one's own."""

import csv
import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from rewardlab.experiment.sweeps.folder import Sweep
from rewardlab.experiment.sweeps.ranking import rank
from rewardlab.store.folder import RunFolder
from support import TOYS
from support.pages import REWARD, SLOW, fill, fill_settings, name_env, open_tab, pick, points, press, upload
from support.tiny import tiny_settings

pytestmark = pytest.mark.long


def test_a_run_from_uploaded_tasks_and_code_is_checked_played_and_tested(serve, page, tiny_model, home, tmp_path):
    with (tasks := tmp_path / "my sums.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("prompt", "answer"), *((f"Is {n} odd?", "yes" if n % 2 else "no") for n in range(60))]
        )
    (reward := tmp_path / "brevity.py").write_text(
        "def brevity(completions, **rest):\n    return [-len(c) for c in completions]\n"
    )
    url, server = serve()
    page.goto(url)
    page.get_by_label("A task file").check()
    upload(page, "Upload tasks", tasks)
    expect(page.locator("#readiness")).to_contain_text("odd?")
    expect(page.locator("#readiness")).to_contain_text("too few for a verdict")
    expect(page.locator("#readiness")).not_to_contain_text("--option")
    page.locator("#setting-reward textarea").fill("")
    upload(page, "Upload a reward", reward)
    expect(page.locator("#launch-preview")).to_contain_text("brevity.py")
    shutil.rmtree(tmp_path / "gradio")
    fill_settings(page, tiny_settings(tiny_model, steps=2, warm_start="none", max_tokens=4))
    press(page, "Start")
    points(page, 2)
    expect(page.locator("#status")).to_contain_text("Verdict", **SLOW)
    config = RunFolder(home / "my-sums-1").record().config
    assert Path(config["tasks"]).is_relative_to(home) and Path(config["reward"][0]).is_relative_to(home)

    open_tab(page, "Play")
    pick(page, "#play-env", "The selected run's task")
    press(page, "New episode")
    page.locator("#board textarea").fill("yes")
    press(page, "Play")
    expect(page.locator("#board")).to_contain_text("Episode over: reward -3.000")

    open_tab(page, "Results")
    page.get_by_role("button", name="Test on other tasks").click()
    fill(page, "Other options", "instructions=Be brief.")
    press(page, "Test")
    expect(page.locator("#test-message")).to_contain_text("my-sums-1 on those tasks", **SLOW)
    expect(page.locator("#results")).to_contain_text("instructions=Be brief.")
    assert not any("torch" in area.path for area in psutil.Process(server.pid).memory_maps())


def test_a_sweep_is_stopped_resumed_and_ranked_though_the_app_ends(serve, page, tiny_model, home):
    url, server = serve()
    page.goto(url)
    name_env(page, f"{TOYS}:Doors")
    page.get_by_label("Sweep settings").check()
    fill_settings(page, tiny_settings(tiny_model, steps=2))
    fill(page, "Vary", "learning_rate=1e-4,1e-2")
    fill(page, "Repeats", 40)
    press(page, "Start")
    expect(page.locator("#setting-vary")).to_contain_text("That makes 80 runs")
    fill(page, "Repeats", 2)
    press(page, "Start")
    expect(page.locator("#sweep")).to_contain_text("0 of 4 runs have finished")
    page.locator("#stop").click()
    expect(page.locator("#sweep")).to_contain_text("The sweep is stopped")
    page.locator("#resume").click()
    expect(page.locator("#stop-message")).to_contain_text("the rest of its sweep")

    server.kill()
    expect(page.locator("#status")).to_contain_text("Lost contact")
    serve(port=urlsplit(url).port)
    expect(page.locator("#sweep")).to_contain_text("Best on the checkpoint tasks", **SLOW)
    result = rank(sweep := Sweep.at(home / "doors-sweep-1"))
    expect(page.locator("#sweep")).to_contain_text(f"learning_rate={result['winner']['varied']['learning_rate']}.")
    expect(page.locator("#ranking")).to_contain_text("±")
    assert [bool(run.record().untrained_from) for run in sweep.runs()] == [False, True, True, True]


def test_a_run_of_outside_code_from_elsewhere_runs_again_once_it_is_trusted(cli, serve, page, home, tmp_path):
    assert cli("collect", "--env", f"{TOYS}:Doors", "--episodes", 1, "--out", home / "theirs").status == 0
    page.goto(serve(REWARDLAB_CACHE=str(tmp_path / "another machine"))[0] + "/?tab=runs")
    expect(page.locator("#status")).to_contain_text("1 episode by random")
    expect(page.locator("#run input")).to_have_value("theirs")
    press(page, "Run again")
    expect(page.locator("#runs-message")).to_contain_text("it runs outside code")
    assert [path.name for path in home.iterdir()] == ["theirs"]
    press(page, "I trust that code")
    expect(page.locator("#runs tr", has_text="doors-episodes-1")).to_contain_text("finished")


def test_a_new_log_is_listed_and_uploads_of_one_name_are_told_apart(serve, page, tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    page.goto(serve(theirs)[0])
    expect(page.locator("#log-charts")).to_contain_text("Upload another trainer's log")
    (theirs / "new.jsonl").write_text(json.dumps({"step": 1, "reward": 0.5}) + "\n")
    points(page, 1, chart := REWARD.replace("#charts", "#log-charts"))
    for gain, folder in enumerate(("before", "after")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "eval.csv").write_text(
            "seed,reward,bonus\n" + "".join(f"{n},{n},{n + gain}\n" for n in range(9))
        )
    upload(page, "Upload logs or episode files", tmp_path / "before/eval.csv", tmp_path / "after/eval.csv")
    points(page, 9, chart)
    pick(page, "#before", "eval.csv")
    pick(page, "#after", "eval.csv (2)")
    fill(page, "Reward column to compare", "bonus")
    press(page, "Compare")
    expect(page.locator("#comparison")).to_contain_text("Mean reward changed by +1.000")
    expect(page.locator("#log-charts td").nth(1)).to_have_text("reward")


@pytest.mark.long
def test_the_form_opens_with_the_example_that_is_quickest_to_a_verdict(serve, page):
    page.goto(serve(REWARDLAB_ENV="")[0])
    expect(page.locator("#readiness")).to_contain_text("Which team should answer")
    expect(page.locator("#launch-preview")).to_contain_text("tickets.csv --reward exact")
