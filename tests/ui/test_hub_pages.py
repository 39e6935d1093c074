import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rewardlab.hub import outbox
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_rows
from support import TOYS
from support.files import holding, unzipped
from support.hub import TOKEN
from support.pages import SLOW, fill, fill_settings, name_env, open_tab, pick, points, press
from support.running import wait_for
from support.tiny import tiny_settings


@pytest.mark.long
def test_start_a_job_see_points_arrive_kill_it_resume_and_verify(cli, serve, page, hub, tiny_model, home, tmp_path):
    mine = tmp_path / "mine"
    model, env = shutil.copytree(tiny_model, mine / "model"), f"{shutil.copy(TOYS, mine)}:Doors"
    hub.schedules, variables = False, hub.variables(tmp_path / "hf", token="")
    url, server = serve(**variables)
    page.goto(url)
    name_env(page, env)
    pick(page, "#setting-on", "t4-small: 16 GB GPU")
    fill_settings(page, tiny_settings(model, steps=200, eval_every_steps=5))
    press(page, "Start")
    message, status = page.locator("#launch-message"), page.locator("#status")
    expect(message).to_contain_text("no Hugging Face token. Paste a token")
    fill(page, "Token", TOKEN)
    fill(page, "Time limit", "30m")
    press(page, "Start")
    expect(message).to_contain_text("$0.40 an hour. With a time limit of 30 min, that is at most $0.20")
    fill(page, "Time limit", "3h")
    press(page, "Confirm: at most $0.20")
    expect(message).to_contain_text("out of date")
    press(page, "Start")
    expect(message).to_contain_text("at most $1.20")
    assert not (hub.jobs or hub.repos or home.exists())
    page.get_by_role("button", name="Confirm").dblclick()
    expect(status).to_contain_text("Waiting for t4-small")
    expect(message).to_contain_text("Started doors-1 on t4-small")

    (job,) = hub.jobs
    mine.rename(tmp_path / "out of reach")
    job.start()
    open_tab(page, "Charts")
    points(page, points(page, 1) + 1)
    wait_for(lambda: (home / "doors-1" / "train_episodes.jsonl").exists())
    job.kill("OOMKilled")
    expect(status).to_contain_text("ran out of memory on t4-small")
    expect(status).to_contain_text("from the last checkpoint")
    open_tab(page, "Trajectories")
    expect(page.locator("#episode")).to_contain_text("Four closed doors")

    (tmp_path / "out of reach").rename(mine)
    hub.schedules = True
    open_tab(page, "Runs")
    pick(page, "#resume-on", "l4x1: 24 GB GPU")
    press(page, "Resume")
    expect(page.locator("#runs-message")).to_contain_text("(l4x1) costs $0.80 an hour. With a time limit of 3 h")
    press(page, "Confirm: at most $2.40")
    expect(page.locator("#runs-message")).to_contain_text("Started doors-1 on l4x1")

    # The job ends with its run while no app is open; the next one lacks the token at first.
    page.goto("about:blank")
    server.kill()
    wait_for(lambda: hub.jobs[1].is_over, 240)
    assert hub.jobs[1].stage == "COMPLETED" and "Resuming from the last checkpoint." in hub.jobs[1].lines
    page.goto(serve(**variables)[0])
    expect(status).to_contain_text("Paste one into “Token”, under Runs")
    open_tab(page, "Runs")
    page.locator("#runs-token input").fill(TOKEN)
    press(page, "Use for sync and jobs")
    expect(status).to_contain_text("Verdict")
    run = RunFolder(home / "doors-1")
    assert [int(row["step"]) for row in read_rows(run / "training_log.csv")] == list(range(1, 201))
    assert cli("verify", run.name, "--env", env, "--regenerate", 2).out.startswith("Verified: replayed")
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.long
def test_a_hub_that_hangs_or_is_slow_while_the_settings_are_checked(serve, page, hub, run, tiny_model, home, tmp_path):
    hub.add_repo("model", "owner/tiny", {"config.json": Path(tiny_model, "config.json").read_bytes()})
    page.goto(serve(**hub.variables(tmp_path / "hf"))[0])
    fill_settings(page, {"model": "owner/tiny"})
    hub.refuse_with, message = "hang", page.locator("#launch-message")
    for hardware, level in (("This machine", "hard"), ("t4-small: 16 GB GPU", "medium")):
        pick(page, "#setting-on", hardware)
        press(page, "Start")
        expect(message).to_contain_text("Checking the settings")
        fill(page, "Options", f"difficulty={level}")
        expect(page.locator("#launch-preview")).to_contain_text(f"={level}", timeout=10_000)
        expect(message).to_contain_text("The Hub did not answer in time")
        assert [path.name for path in home.iterdir()] == [run.name]

    hub.refuse_with, hub.schedules = 0.5, False
    press(page, "Start")
    press(page, "Confirm: at most $0.80")
    expect(page.locator("#status")).to_contain_text("Waiting for t4-small", **SLOW)
    page.locator("#stop").click()
    expect(page.locator("#status")).to_contain_text("Stopped")
    assert [job.stage for job in hub.jobs] == ["CANCELED"]


@pytest.mark.long
def test_pushing_asks_and_opening_takes_a_token_an_address_and_a_free_name(serve, page, hub, run, home, tmp_path):
    hub.add_repo("model", "tester/tiny", {"README.md": b"Mine."})
    page.goto(serve("--sync", "tester/runs", **hub.variables(tmp_path / "hf", token=""))[0])
    expect(page.locator("#warnings")).to_contain_text("Paste one into “Token”, under Runs")
    open_tab(page, "Results")
    expect(page.locator("#results")).to_contain_text("Mean reward changed by")
    fill(page, "Write token", TOKEN)
    pushed = page.locator("#push-message")
    for answer, outcome in (("Cancel", "Nothing was done"), ("Replace it", "Pushed to")):
        press(page, "Push")
        expect(pushed).to_contain_text("a README that may be your own")
        assert not hub.commits
        press(page, answer)
        expect(pushed).to_contain_text(outcome)

    open_tab(page, "Runs")
    fill(page, "Open a run from the Hub", "https://huggingface.co/tester/tiny/tree/main")
    press(page, "Open")
    expect(message := page.locator("#runs-message")).to_contain_text("it is private. Paste a token")
    page.locator("#runs-token input").fill(TOKEN)
    hub.troubles["GET .*post_eval"] = seen = threading.Event()
    press(page, "Open")
    expect(message).to_contain_text("Fetching post_eval.jsonl")
    seen.set()
    expect(message).to_contain_text("Opened tiny as tiny-2")
    expect(pushed).to_have_text("")
    assert RunFolder(home / "tiny-2").published_files().keys() == run.published_files().keys()

    press(page, "Use for sync and jobs")
    open_tab(page, "Train")
    page.get_by_label("Collect episodes").check()
    press(page, "Start")
    expect(page.locator("#status")).to_contain_text("Finished")
    expect(page.locator("#status")).to_contain_text("Synced to tester/runs")
    expect(page.locator("#warnings")).to_have_text("")
    assert "no Hugging Face token" not in (home / "collider-episodes-1" / "worker.log").read_text()


@pytest.mark.long
def test_the_page_says_what_is_published_and_deleted_and_its_zip_holds_nothing_private(
    serve, page, hub, old, home, tmp_path
):
    for name in ("keyed", "tasks"):
        shutil.copytree(old(name).path, home / name)
    outbox.pending_upload(RunFolder(home / "tasks"), "tester/runs").record()
    url, _ = serve("--sync", "tester/runs", **hub.variables(tmp_path / "hf"))
    page.goto(f"{url}/?run=tasks&tab=results")
    fill(page, "Repo", "tester/lab")
    page.get_by_label("Public").check()
    press(page, "Push")
    expect(pushed := page.locator("#push-message")).to_contain_text("rows of tickets.csv, with the columns label, text")
    assert ("model", "tester/lab") not in hub.repos
    press(page, "Publish")
    expect(pushed).to_contain_text("anyone can see it")

    page.goto(f"{url}/?run=tasks&tab=runs&against=keyed")
    expect(page.locator("#two-runs")).to_contain_text("There is no verdict")
    press(page, "Download as a zip")
    with page.expect_download() as download:
        page.locator("#zip a").click()
    files = unzipped(download.value.path())
    assert "tasks/rows.jsonl" in files and holding(files, "@example.com", "card ending", "/srv/desk") == []

    wait_for(lambda: any("_tasks/" in path for path in hub.repos.get(("dataset", "tester/runs"), ())))
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    press(page, "Delete")
    expect(page.locator("#runs-message")).to_contain_text("Deleted tasks")
    assert "its copy on the Hub, in tester/runs" in questions[0]
    assert not any("_tasks/" in path for path in hub.repos["dataset", "tester/runs"])
