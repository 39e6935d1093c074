"""From a verdict to its failures, and from a run to its model, in a browser."""

import csv
import zipfile

import pytest
from playwright.sync_api import expect

from support.pages import SLOW, fill, open_tab, press, upload

pytestmark = pytest.mark.long


def test_results_open_with_a_picture_whose_slices_and_cells_lead_to_their_tasks(labelled, serve, page):
    page.goto(f"{serve()[0]}/?run=labels&tab=results")
    expect(page.locator("#results .rl-verdict")).to_contain_text("Success rose from")
    expect(page.locator("#results .rl-players circle")).to_have_count(len(labelled.results.players))
    expect(page.locator("#results .rl-checks")).to_be_in_viewport(ratio=1)
    page.locator("#results tr", has_text="south").click()
    expect(page.locator("#episodes")).to_contain_text(f"{labelled.results.slices['Region']['south'].n} tasks")
    open_tab(page, "Results")
    page.locator("#results [data-side=post] td.rl-right").first.click()
    expect(page.locator("#episodes")).to_contain_text(f"{labelled.results.confusion.post[0][0]} tasks")
    expect(page.locator("#episodes .rl-tasks td:nth-child(2)")).to_have_text(["a"] * 12)
    open_tab(page, "Charts")
    expect(page.locator("#charts [data-chart=components] .legendtext")).to_have_text(["exact"])


def test_the_page_chats_predicts_and_exports(labelled, serve, page, saved):
    page.goto(f"{serve()[0]}/?run=labels&tab=use")
    expect(page.locator("#serving pre")).to_have_text("rewardlab serve labels")
    fill(page, "Your prompt", "7 peak")
    press(page, "Ask")
    expect(page.locator("#use-replies h3")).to_contain_text(["Untrained", "Trained"], **SLOW)
    expect(page.locator("#use-replies pre").last).to_have_text("b")

    def downloaded(holder):
        with page.expect_download(**SLOW) as download:
            page.locator(f"{holder} a[download]").click(**SLOW)
        return download.value.path()

    upload(page, "Upload prompts", saved("id,prompt\n1,3 peak\n2,4 flat\n", "new.csv"))
    assert [row["reply"] for row in csv.DictReader(downloaded("#predictions").read_text().splitlines())] == ["b", "a"]
    press(page, "Export")
    assert "labels-model/answers.json" in zipfile.ZipFile(downloaded("#exported")).namelist()


def test_a_run_is_watched_playing_what_it_learned(labelled, serve, page):
    page.goto(f"{serve()[0]}/?run=labels&tab=play")
    fill(page, "Episode seed", 1_000_000)
    press(page, "Watch the selected run play this seed")
    expect(page.locator("#board")).to_contain_text("Played by labels", **SLOW)
    expect(page.locator("#board")).to_contain_text("reward 1.000")
    open_tab(page, "Trajectories")
    page.set_viewport_size({"width": 390, "height": 1300})
    expect(page.locator("#episodes td[data-label=After]").first).to_be_in_viewport(ratio=1)
