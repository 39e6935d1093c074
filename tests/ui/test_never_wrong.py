"""The page says only what is so, keeps what the user did, and is not in the way."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import rewardlab
from rewardlab.config import parse_options
from rewardlab.processes import free_port
from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Status, write_status
from rewardlab.ui.uploads import _environment_in
from support.pages import REWARD, SLOW, click_point, fill, open_tab, pick, points, press, upload

in_a_browser = pytest.mark.long


@pytest.mark.parametrize("typed", ["'success=reward>=1'", '--option "success=reward>=1"', "success=reward>=1"])
def test_advice_works_as_it_is_shown(typed):
    assert parse_options([typed]) == {"success": "reward>=1"}


def test_of_an_uploads_classes_the_environment_is_taken(saved):
    source = "import rewardlab\nclass Game(rewardlab.Env): ...\nclass Oops(ValueError): ...\nclass Move(BaseModel): ..."
    assert _environment_in(Path(saved(source, "game.py"))) == "Game"


@in_a_browser
def test_the_form_keeps_what_was_typed_and_uploaded_but_no_secret(serve, page, saved):
    url, server = serve(port=(port := free_port()))
    page.goto(url)
    page.get_by_label("A task file").check()
    upload(
        page, "Upload tasks", saved("prompt,answer\n" + "".join(f"Is {n} odd?,{n % 2}\n" for n in range(90)), "odd.csv")
    )
    tasks, rewards = page.locator("#setting-tasks input"), page.locator("#setting-reward textarea")
    expect(tasks).to_have_value(re.compile(r"^odd\.csv#"))
    expect(rewards).to_have_value("exact")
    upload(page, "Upload a reward", saved("def brief(reply): return -len(reply)", "mine.py"))
    expect(rewards).to_have_value(re.compile(r"^exact\nmine\.py#\w+$"))
    expect(page.locator("#upload-message")).to_contain_text("Uploaded mine.py. It defines brief.")
    page.get_by_role("button", name="More settings").click()
    expect(page.locator("#setting-eval_episodes input")).to_have_attribute("placeholder", "18", **SLOW)
    expect(page.locator("#setting-loss")).to_have_attribute("data-gets", "maxrl")

    page.locator("#setting-options textarea").fill("api_key=sk-0123456789abcdef\ninstructions=Be brief.")
    page.wait_for_function("sessionStorage['rewardlab-form'].includes('Be brief')")
    assert "sk-0123" not in page.evaluate("JSON.stringify(sessionStorage)")
    page.goto("about:blank")
    server.kill()
    server.wait()
    page.goto(serve(port=port)[0])
    expect(page.locator("#setting-options textarea")).to_have_value("instructions=Be brief.")
    expect(tasks).to_have_value(re.compile(r"^odd\.csv#"))
    expect(page.locator("#readiness")).to_contain_text("Be brief.", **SLOW)


@in_a_browser
def test_overlay_zoom_and_smoothing_outlast_a_click_a_reload_and_back(run, serve, page, home):
    shutil.copytree(run.path, home / "other")
    page.goto(f"{serve()[0]}/?run=tiny&tab=charts")
    points(page, 4)
    assert page.evaluate("history.length") == 2  # the blank page, and this one
    page.locator("#charts [name=smoothing]").fill("0.9")
    page.evaluate(f"Plotly.relayout({REWARD}, {{'xaxis.range': [1.5, 4.5]}})")
    page.locator("#charts [name=overlay]").select_option("other")

    def is_as_it_was():
        page.wait_for_function(f"{REWARD}?.data?.filter(each => each.meta).length == 2")
        expect(page.locator("#charts [name=smoothing]")).to_have_value("0.9")
        assert page.evaluate(f"{REWARD}.layout.xaxis.range") == [1.5, 4.5]

    is_as_it_was()
    page.reload()
    is_as_it_was()
    click_point(page, "reward", -1)
    expect(page.locator("#episode")).to_contain_text("Its group")
    expect(page.locator("#run input")).to_have_value("other")
    page.evaluate("RewardLab.pickRun('tiny')")  # the picker's late report of the run that was left
    page.go_back()
    expect(page.locator("#charts")).to_be_visible()
    is_as_it_was()
    open_tab(page, "Runs")
    expect(page).to_have_url(re.compile("tab=runs"))
    page.go_back()
    expect(page.locator("#charts")).to_be_visible()


@in_a_browser
def test_other_logs_outlast_a_reload_and_a_verdict_goes_with_its_files(serve, page, saved):
    page.goto(f"{serve()[0]}/?tab=logs")
    rows = "id,step,reward,loss\n" + "".join(f"{n},{n},{n % 3},{n}\n" for n in range(30))
    upload(page, "Upload logs or episode files", *(saved(rows, name) for name in ("a.csv", "b.csv", "c.csv")))
    expect(page.locator("#log-charts [data-chart=chosen] .legendtext")).to_have_text(["Loss"])
    pick(page, "#before", "a.csv")
    pick(page, "#after", "b.csv")
    page.wait_for_function("JSON.parse(sessionStorage['rewardlab-logs']).chosen.every(Boolean)")
    page.reload()
    expect(page.locator("#after input")).to_have_value("b.csv")
    press(page, "Compare")
    expect(page.locator("#comparison")).to_contain_text("From a.csv to b.csv")
    pick(page, "#after", "c.csv")
    expect(page.locator("#comparison")).to_have_text("")


@in_a_browser
def test_runs_are_named_for_what_they_are_and_a_finished_one_goes_on(run, serve, page, home):
    rewardlab.collect(episodes=8, seed=1_000_000, out=home / "random", progress=False)
    resumed = RunFolder(shutil.copytree(run.path, home / "resumed"))
    write_status(resumed, Status(state="stopped", stage="Starting"))
    url = serve()[0]
    page.goto(f"{url}/?run=tiny&tab=runs&against=random")
    expect(page.locator("#run-verdict")).to_contain_text("episodes of random")
    page.locator("#runs tr", has_text="resumed").click()
    expect(page.locator("#status")).to_contain_text("After step 4")
    page.goto(f"{url}/?run=tiny&tab=trajectories&text=1,000,006")
    expect(page.locator("#episodes")).to_contain_text("1 episode")
    expect(page.locator("select[name=outcome]")).not_to_contain_text("task_declared")

    open_tab(page, "Runs")
    fill(page, "Steps in all", 6)
    press(page, "Resume")
    expect(page.locator("#runs-message")).to_contain_text("Resumed tiny")
    assert run.record().extended_at == [4]


@in_a_browser
def test_a_trained_model_is_tested_on_other_tasks_whose_episodes_can_be_read(labelled, serve, page, saved):
    page.goto(f"{serve()[0]}/?run=labels&tab=results")
    page.get_by_role("button", name="Test on other tasks").click()
    rows = "".join(f"{n} {'peak,b' if n % 2 else 'flat,a'}\n" for n in range(500, 540))
    upload(page, "Upload other tasks", saved("prompt,answer\n" + rows, "new.csv"))
    expect(page.get_by_label("Other task file")).to_have_value(re.compile(r"^new\.csv#"))
    press(page, "Test")
    expect(page.locator("#test-message")).to_contain_text("labels on those tasks: improved", **SLOW)
    press(page, "Read its episodes")
    expect(page.locator("#of-a-test")).to_contain_text("of labels")
    expect(page.locator("#episodes")).to_contain_text("40 tasks")


@in_a_browser
def test_on_a_phone_a_tab_opens_at_its_top(lab, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{lab[0]}/?tab=results")
    expect(page.locator("#results img").first).to_be_visible()
    assert page.locator("#results img").first.bounding_box()["width"] > 600
    page.locator("#results .rl-changes button:enabled").first.click()
    expect(page.locator("#run-bar")).to_be_in_viewport()
