import re

import pytest
import typer

from rewardlab.cli import app
from rewardlab.ui.form.values import EXAMPLE_TASKS
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_table_of_settings_says_what_help_says():
    table = (ROOT / "docs" / "settings.md").read_text()
    for flag in typer.main.get_command(app).commands["train"].params:
        said, _, default = flag.help.partition("  [")
        row = next(line for line in table.splitlines() if line.startswith(f"| `{flag.opts[0]}`"))
        assert said in row and default.partition(": ")[2].removesuffix("]") in row


def test_the_dashboards_example_is_the_manuals():
    assert EXAMPLE_TASKS.read_bytes() == (ROOT / "examples" / "tickets.csv").read_bytes()
