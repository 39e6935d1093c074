import json
import re
import shutil
import zipfile

import psutil
import pytest
from playwright.sync_api import expect

from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows
from rewardlab.store.status import read_status
from support import TOYS
from support.hub import TOKEN
from support.pages import REWARD, SLOW, fill, fill_settings, name_env, open_tab, pick, points, press, select, upload
from support.running import wait_for
from support.tiny import tiny_settings
from support.toys import HOSTILE


@pytest.mark.long
def test_press_start_watch_points_arrive_read_a_trajectory_and_push(serve, page, hub, tiny_model, home, tmp_path):
    url, server = serve(**hub.variables(tmp_path / "hf", token=""))
    page.goto(url)
    expect(page.locator("#status")).to_contain_text("No run yet")
    page.evaluate("window.neverReloaded = true")
    fill_settings(page, tiny_settings(tiny_model, steps=0))
    press(page, "Start")
    expect(page.locator("#launch-message")).to_contain_text("“Steps” should be a whole number from 1")
    expect(page.locator("#setting-steps")).to_contain_text("but is 0")
    assert not home.exists()

    page.locator("#setting-steps input").fill("20")
    expect(page.locator("#launch-preview")).to_contain_text("--steps 20")
    page.locator("#start").dblclick(delay=150)
    points(page, 20)
    expect(page.locator("#status")).to_contain_text("Verdict", **SLOW)
    logged = [float(row["reward"]) for row in read_rows(home / "collider-1" / "training_log.csv")]
    assert page.evaluate(f"{REWARD}.data.at(-1).customdata.map((point) => point[1])") == logged
    assert points(page, 11, REWARD.replace("reward", "success")) == 11
    assert points(page, 20, REWARD.replace("reward", "components")) == 20
    assert [path.name for path in home.iterdir()] == ["collider-1"]
    page.locator("#charts [name=column]").select_option("loss")
    expect(page.locator("#charts figcaption").last).to_contain_text("near 0 is normal")
    page.locator("#charts [name=column]").select_option("equal_reward_groups")
    assert points(page, 20, REWARD.replace("reward", "chosen")) == 20

    open_tab(page, "Trajectories")
    page.locator("#episodes tr", has_text="1000003").click()
    expect(page.locator("#episode")).to_contain_text("seed 1000003")
    expect(page.locator("#episode h3")).to_contain_text(["Before training", "After training"])
    expect(page.locator("#episode .rl-prompt").first).to_contain_text("diphoton: no data")

    open_tab(page, "Results")
    expect(page.locator("#results")).to_contain_text("Mean reward changed by")
    fill(page, "Repo", "tester/from-the-page")
    press(page, "Push")
    expect(page.locator("#push-message")).to_contain_text("no Hugging Face token")
    fill(page, "Write token", TOKEN)
    press(page, "Push")
    expect(page.locator("#push-message")).to_contain_text("Pushed to")
    assert {"adapter_model.safetensors", "post_eval.jsonl"} <= hub.repos["model", "tester/from-the-page"].keys()

    # A second and a third run in the same page: one is stopped, and the one behind it updates live.
    for name, steps in (("second", 5000), ("third", 3)):
        open_tab(page, "Train")
        page.locator("#setting-steps input").fill(str(steps))
        fill(page, "Run name", name)
        press(page, "Start")
        expect(page.locator("#launch-message")).to_contain_text(f"Started {name}")
        expect(page.locator("#charts")).to_be_visible()
    expect(page.locator("#status")).to_contain_text("Waiting for second")
    pick(page, "#run", "second")
    page.wait_for_function(f"{REWARD}.data?.at(-1).name === 'second'", **SLOW)
    points(page, points(page, 1) + 2)
    expect(page.locator("#status")).to_contain_text("of 5000")
    expect(page.locator("#status progress")).to_be_visible()
    page.locator("#stop").click()
    expect(page.locator("#status")).to_contain_text(re.compile(r"Stopped\s+At GRPO .*step \d+.*last checkpoint"))
    expect(page.locator("#resume")).to_be_visible()
    pick(page, "#run", "third")
    page.wait_for_function(f"{REWARD}.data.at(-1).name === 'third' && {REWARD}.data.at(-1).y.length === 3", **SLOW)
    assert page.evaluate("window.neverReloaded")
    assert not any("torch" in area.path for area in psutil.Process(server.pid).memory_maps())

    # Neither the page nor its server is needed for a run to finish.
    open_tab(page, "Runs")
    press(page, "Run again")
    expect(page.locator("#runs-message")).to_contain_text("Started collider-2")
    page.goto("about:blank")
    server.kill()
    wait_for(lambda: read_status(RunFolder(home / "collider-2")).state == "finished")


@pytest.mark.long
def test_charts_keep_zoom_and_hidden_traces_overlay_runs_and_open_a_steps_episodes(serve, page, run, home):
    other = shutil.copytree(run.path, home / "other")
    record = json.loads((other / "run.json").read_text())
    record["config"]["learning_rate"], record["created_at_utc"] = 0.125, "2000"
    (other / "run.json").write_text(json.dumps(record))
    page.goto(serve()[0] + "/?tab=charts")
    points(page, 4)
    chart = page.locator("#charts [data-chart=reward]")
    box = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 30, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 120, steps=4)
    page.mouse.up()
    page.locator("#charts [data-chart=components] .legendtoggle").first.click()
    hidden = f"{REWARD.replace('reward', 'components')}._fullData.filter((t) => t.visible === 'legendonly').length"
    page.wait_for_function(hidden)
    zoom = page.evaluate(f"(window.before = {REWARD}.querySelector('svg'), {REWARD}.layout.xaxis.range)")
    with (run / "training_log.csv").open("a") as log:
        log.write("5,1,nan,0.5,0.1\n")
    points(page, 5)
    assert page.evaluate(f"{REWARD}.layout.xaxis.range") == pytest.approx(zoom, abs=1e-3)
    assert page.evaluate("window.before.isConnected")
    assert zoom[1] < 4 and page.evaluate(hidden)
    expect(page.locator("#charts .rl-note", has_text="loss is not finite")).to_be_visible()

    select(page, "overlay", "other")
    expect(page.locator("#charts .rl-notes tr", has_text="learning_rate")).to_contain_text("0.125")
    expect(chart.locator(".legendtext")).to_contain_text(["tiny", "other"])
    assert page.evaluate(f"{REWARD}.layout.xaxis.range") == pytest.approx(zoom, abs=1e-3)
    chart.get_by_role("button", name="Autoscale").click(force=True)
    page.wait_for_function(f"{REWARD}.layout.xaxis.range[1] > 4")
    chart.scroll_into_view_if_needed()
    point = chart.locator(".point").nth(2).bounding_box()
    page.mouse.move(point["x"] + 2, point["y"] + 2, steps=3)
    expect(chart.locator(".hovertext")).to_contain_text("step 3")
    page.mouse.click(point["x"] + 2, point["y"] + 2)
    expect(page.locator("#episodes")).to_contain_text("6 episodes")
    expect(page.locator("#episodes tr td:first-child")).to_have_text(["3"] * 6)
    expect(page.locator("#episode")).to_contain_text("Its group")
    expect(page.locator("#episode .rl-forced").first).to_be_visible()
    expect(page.locator("#episode .rl-sampled").first).to_be_visible()

    select(page, "stage", "Expert")
    expect(page.locator("#episode .js-plotly-plot").last).to_contain_text("Mass (GeV)")
    fill(page, "Text", "no such words")
    expect(page.locator("#episodes")).to_contain_text("No episode matches")

    open_tab(page, "Runs")
    press(page, "Download as a zip")
    with page.expect_download() as download:
        page.locator("#zip a").click()
    assert "/post_eval.jsonl" in "".join(zipfile.ZipFile(download.value.path()).namelist())
    page.locator("#runs td", has_text="other").click()
    expect(page.locator("#runs .rl-picked")).to_contain_text("other")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Delete")
    press(page, "Resume")
    expect(page.locator("#runs-message")).to_contain_text("only a stopped or failed run")
    assert other.exists()
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator("#runs-message")).to_contain_text("Deleted other")
    assert not other.exists() and run.path.exists()

    # The run that is shown is damaged, and then deleted, behind the page's back.
    for path in run.path.glob("*.*"):
        path.write_bytes(b"\xff{]\n" * 3)
    expect(page.locator("#status")).to_contain_text("missing or damaged")
    for tab in ("Results", "Trajectories", "Charts"):
        open_tab(page, tab)
    shutil.rmtree(run.path)
    expect(page.locator("#status")).to_contain_text("No run yet")


@pytest.mark.long
def test_play_by_hand_from_a_plan_and_with_a_trained_run(serve, page, run):
    page.goto(serve()[0])
    open_tab(page, "Play")
    press(page, "New episode")
    page.locator("#board select[name=luminosity]").select_option(label="large")
    press(page, "collect")
    expect(page.locator("#board summary")).to_contain_text("collect diphoton large")
    expect(page.locator("#board .js-plotly-plot")).to_contain_text("diphoton")
    press(page, "report_null")
    expect(page.locator("#board")).to_contain_text("Episode over")

    fill(page, "Episode seed", 1_000_000)
    press(page, "Watch the selected run play this seed")
    expect(page.locator("#board")).to_contain_text("Played by tiny", **SLOW)
    expect(page.locator("#board .rl-prompt").first).to_contain_text("<|start|>system")
    recorded = json.loads((run / "post_eval.jsonl").read_text().splitlines()[0])
    expect(page.locator("#board summary")).to_contain_text(
        [step["action"]["action_type"] for step in recorded["steps"]]
    )

    pick(page, "#play-env", "stellarator")
    fill(page, "Or paste a plan", 'Try [{"intent": "restore_best"}, {"intent": "fly"}]')
    press(page, "Play the plan")
    expect(page.locator("#board")).to_contain_text("Item 2 is not a valid action")
    expect(page.locator("#board .js-plotly-plot")).to_contain_text(["Cross-sections", "Plasma boundary"])


@pytest.mark.long
def test_other_peoples_logs_and_hostile_text(serve, page, tmp_path, home):
    (theirs := tmp_path / "theirs").mkdir()
    (log := theirs / "log.jsonl").write_text(json.dumps({"iteration": 1, "score": 0.5, HOSTILE: 1}) + "\n")
    page.goto(serve(theirs)[0])
    chart = REWARD.replace("#charts", "#log-charts")
    points(page, 1, chart)
    log.write_text(log.read_text() + '{"iteration": 2, "score": 0.75}\n')
    points(page, 2, chart)
    page.locator("#log-charts [name=column]").select_option(HOSTILE)
    expect(page.locator("#log-charts figcaption").last).to_contain_text(HOSTILE)

    for name, gain in (("a.csv", 0), ("b.csv", 1)):
        (tmp_path / name).write_text("Seed;Reward\n" + "".join(f"{n};{n % 3 + gain},{n}\n" for n in range(9)))
    upload(page, "Upload logs or episode files", tmp_path / "a.csv", tmp_path / "b.csv")
    points(page, 9, chart)
    pick(page, "#before", "a.csv")
    pick(page, "#after", "b.csv")
    press(page, "Compare")
    expect(page.locator("#comparison")).to_contain_text("Mean reward changed by +1.000")

    open_tab(page, "Train")
    page.get_by_label("Collect episodes").check()
    for env in (HOSTILE, f"{TOYS}:Hostile"):
        name_env(page, env)
        press(page, "Start")
        expect(page.locator("#launch-message")).to_contain_text("<img src=x" if env == HOSTILE else "Started hostile")
        expect(page.locator("#setting-env img, #setting-env a")).to_have_count(0)
    expect(page.locator("#status")).to_contain_text("100 episodes by random")
    open_tab(page, "Charts")
    expect(page.locator("#charts")).to_contain_text("It has finished, with 100 episodes")
    open_tab(page, "Trajectories")
    expect(page.locator("#episode .rl-prompt").first).to_have_text(HOSTILE)
    press(page, "Next")
    expect(page.locator("#episodes")).to_contain_text("Page 2 of 9, 100 episodes")
    expect(page.locator("#episodes img, #episode img")).to_have_count(0)
