"""What a newcomer does with the examples, in one app."""

import itertools
import json
import re
import shutil
import zipfile

import pytest
from playwright.sync_api import expect

from rewardlab.store.folder import RunFolder
from rewardlab.store.status import Status, write_status
from support.pages import REWARD, click_point, fill, fill_settings, open_tab, pick, points, press, select


def variant(root, name, **settings):
    folder = RunFolder(shutil.copytree(root / "example-collider", root / name))
    record = folder.record()
    folder.write_record(record.model_copy(update={"config": record.config | settings}))
    return folder


def test_the_form_shows_the_task_and_marks_every_fault_in_its_own_words(lab, page, tiny_model, tmp_path):
    url, root = lab
    bare = shutil.copytree(tiny_model, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    page.add_init_script(
        "new MutationObserver(() => { window.flashed ||= document.querySelector('#status')?.textContent"
        ".includes('No run yet'); }).observe(document, {childList: true, subtree: true})"
    )
    page.goto(url)
    expect(page.locator("#readiness")).to_contain_text("diphoton: no data")
    expect(page.locator("#launch-preview")).to_contain_text("going by example-collider")
    expect(page.locator("#start")).to_be_in_viewport()
    assert not page.evaluate("window.flashed")

    fill(page, "Run name", "my run")
    fill_settings(page, {"model": bare, "device": "mps", "steps": "many", "kl": -1, "warm_start": "file"})
    expect(page.locator("#launch-preview")).to_contain_text("/my run'")
    press(page, "Start")
    faults = {
        "model": "holds no weights",
        "device": "this is not a Mac",
        "steps": "“Steps” should be a whole number from 1 up to 100,000, but is many.",
        "kl": "should be a number from 0",
        "warm_start_file": "needs that file",
    }
    for name, words in faults.items():
        expect(page.locator(f"#setting-{name} .rl-field-error")).to_contain_text(words)
    expect(page.locator("#launch-message")).not_to_contain_text("--")

    fill_settings(page, {"model": tiny_model, "device": "cpu", "steps": "1,000", "kl": "", "warm_start": "none"})
    fill_settings(page, {"adapted_layers": 99})
    expect(page.locator("#launch-preview")).to_contain_text("No run of this model on this task")
    page.get_by_role("button", name="More settings").click()
    press(page, "Start")
    expect(page.locator("[data-invalid]")).to_contain_text(["99 layers cannot be adapted"])
    expect(page.locator("#setting-adapted_layers")).to_be_in_viewport()
    assert not (root / "my run").exists()


@pytest.mark.long
def test_charts_lead_to_episodes_and_the_address_keeps_the_place(lab, page):
    page.goto(f"{lab[0]}/?run=example-collider&tab=charts")
    points(page, 40)
    click_point(page, "success", 2)
    expect(page.locator("#episodes")).to_contain_text("this example keeps no more")
    expect(page.locator("select[name=stage]")).to_have_value("checkpoints")
    open_tab(page, "Charts")
    click_point(page, "reward", 20)
    expect(page.locator("#episodes")).to_contain_text("only those of step 1.")
    press(page, "Clear the filters")
    page.locator("#episode .rl-tokens .rl-sampled").first.click()
    expect(page.locator("#episode .rl-tokens + p").first).to_contain_text("probability 0.")
    fill(page, "Step", 1)

    select(page, "stage", "After the warm start")
    select(page, "beside", "After training")
    select(page, "without", "success")
    played = map(json.loads, (lab[1] / "example-collider/warm_eval.jsonl").read_text().splitlines())
    failed = [episode["seed"] for episode in played if not episode["success"]]
    expect(page.locator("#episodes")).to_contain_text(f", {len(failed)} episodes")
    page.locator("#episodes tr", has_text=str(failed[1])).click()
    expect(page.locator("#episode")).to_contain_text(f"seed {failed[1]}")
    assert "step=" not in page.url
    page.reload()
    expect(page.locator("#episode")).to_contain_text(f"seed {failed[1]}")
    expect(page.locator("#episode h3")).to_contain_text(["After the warm start", "After training"])
    expect(page.locator("select[name=without]")).to_have_value("success")
    fill(page, "Text", f"SEED {failed[0]}")
    expect(page.locator("#episodes")).to_contain_text(re.compile(r", 1 episode\b"))


def test_an_example_has_no_weights_and_so_no_command_to_serve_it(lab, page):
    page.goto(f"{lab[0]}/?run=example-collider&tab=use")
    expect(page.locator("#serving")).to_contain_text("no weights to serve")
    expect(page.locator("#serving pre")).to_have_count(0)


@pytest.mark.long
def test_play_keeps_the_game_after_a_mistake_and_shows_what_an_example_played(lab, page):
    page.goto(f"{lab[0]}/?run=example-collider&tab=play")
    board, said = page.locator("#board"), page.locator("#play-message")
    fill(page, "Episode seed", "1,000,006")
    press(page, "New episode")
    select(page, "luminosity", "large")
    press(page, "collect")
    expect(board).to_contain_text("seed 1000006, turn 2 of at most")
    expect(board.locator("select[name=luminosity]")).to_have_value('"large"')
    (typed := board.locator("input:not([type=hidden])").first).fill("heavy")
    for _ in range(2):
        typed.press("Enter")
        expect(said).to_contain_text(f"The field {typed.get_attribute('name')} should be a number, with a point")
        open_tab(page, "Play")
        expect(said).to_have_text("")
    press(page, "Play the plan")
    expect(said).to_contain_text("Found no plan")
    expect(typed).to_have_value("heavy")
    expect(board).to_contain_text("collect diphoton large")
    press(page, "Show an example plan")
    expect(page.get_by_label("Or paste a plan")).to_have_value(re.compile("action_type"))
    expect(said).to_have_text("")
    press(page, "Play the plan")
    expect(board).to_contain_text("Episode over")

    press(page, "Watch the selected run play this seed")
    expect(board).to_contain_text("As recorded by example-collider, on collider-v1, seed 1000006")
    expect(board.locator(".rl-prompt").first).to_contain_text("<|im_start|>")
    fill(page, "Options", "difficulty=hard")
    press(page, "Watch the selected run play this seed")
    expect(said).to_contain_text("without its weights, so it cannot play with other options")


@pytest.mark.long
def test_runs_are_sorted_compared_overlaid_zipped_and_deleted(lab, page):
    url, root = lab
    other = variant(root, "other", learning_rate=0.125, expert_episodes=7)
    shutil.copy(other / "warm_eval.jsonl", other / "post_eval.jsonl")
    page.goto(f"{url}/?run=example-collider&tab=runs")
    press(page, "GRPO gain")
    press(page, "GRPO gain ▾")
    expect(page.locator("#runs b").first).to_have_text("example-stellarator")
    fill(page, "Filter", "learning_rate=0.125")
    expect(page.locator("#runs b")).to_have_text(["other"])
    press(page, "Compare")
    expect(page.locator("#run-verdict")).to_contain_text("other does worse than example-collider")
    expect(page.locator("#run-verdict")).not_to_contain_text("expert_episodes")
    page.reload()
    expect(page.locator("#pair h3")).to_contain_text(["example-collider", "other"])
    expect(page.locator("#runs b")).to_have_text(["other"])

    open_tab(page, "Charts")
    select(page, "overlay", "other")
    expect(page.locator("#charts .rl-notes td:first-child")).to_have_text(["learning_rate"])
    page.wait_for_function(f"{REWARD}.data.at(-1).name === 'other'")
    assert page.evaluate(f"{REWARD}.layout.shapes.every((s) => s.line.color !== {REWARD}.data.at(-1).line.color)")

    open_tab(page, "Runs")
    page.locator("#runs b").click()
    for state in ("stopped", "finished"):
        write_status(other, Status(state=state))
        expect(page.locator("#status")).to_contain_text(state.capitalize())
        expect(page.locator("#zip")).to_be_hidden()
        press(page, "Download as a zip")
        with page.expect_download() as download:
            page.locator("#zip a").click()
        assert json.loads(zipfile.ZipFile(download.value.path()).read("other/status.json"))["state"] == state
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator("#runs-message")).to_contain_text("Deleted other")
    open_tab(page, "Charts")
    expect(page.locator("#charts .rl-overlay")).not_to_contain_text("other ✕")
    expect(page.locator("#runs-message")).to_have_text("")


@pytest.mark.long
def test_the_columns_that_matter_are_in_sight(lab, page):
    page.goto(f"{lab[0]}/?run=example-collider&stage=training&__theme=dark")
    overhang = "(th) => th.getBoundingClientRect().right - th.closest('.rl-scroll').getBoundingClientRect().right"
    for tab, titles in (("Results", ["Trained", "Change"]), ("Trajectories", ["Reward", "Advantage"])):
        open_tab(page, tab)
        for width, title in itertools.product((390, 1280, 1440), titles):
            page.set_viewport_size({"width": width, "height": 900})
            expect((cells := page.get_by_role("columnheader", name=title, exact=True)).first).to_be_visible()
            assert max(cell.evaluate(overhang) for cell in cells.all()) < 1
            assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.long
def test_a_3d_picture_takes_no_webgl_until_it_is_asked_for(lab, page):
    page.goto(f"{lab[0]}/?tab=play")
    pick(page, "#play-env", "stellarator")
    press(page, "New episode")
    expect(page.locator("#board .js-plotly-plot")).to_contain_text(["Cross-sections", "Plasma boundary"])
    expect(page.locator("#board canvas")).to_have_count(0)
    press(page, "Turn it in 3-D")
    expect(page.locator("#board .gl-container canvas")).to_have_count(1)
