"""Giving the selected run a verdict on other tasks, under Results."""

import functools
from collections.abc import Iterator
from typing import Any

import gradio as gr

from rewardlab import api
from rewardlab.config import LIST_SETTINGS, TASKS, parse_options
from rewardlab.envs.registry import outside_code
from rewardlab.errors import RewardLabError
from rewardlab.report import headline
from rewardlab.stats.metrics import read_metrics
from rewardlab.store.folder import RunFolder
from rewardlab.ui.components import Page, busy, failure, message, notice, option_lines
from rewardlab.ui.uploads import fill_on_upload, upload_button, with_paths
from rewardlab.workers.apart import call_apart
from rewardlab.workers.trust import trusted_among, untrusted_code

TIME_LIMIT_S = 4 * 3600


def _own_code(folder: RunFolder, named: dict[str, Any]) -> dict[str, Any]:
    """Give the settings that name the run's code again, as a test requires, if that code is trusted here."""
    config = folder.record().config
    if named.get("env", TASKS if "tasks" in named else config.get("env")) != config.get("env"):
        return {}
    if foreign := untrusted_code(folder, trusted_among(named)):
        raise RewardLabError(f"{folder.name} was not started here. If you trust its code, name it above: {foreign[0]}")
    return {name: config[name] for name in outside_code(config)}


def build(page: Page) -> Any:
    """Lay out the form, and return the event of a test's end."""

    def test(request: gr.Request, run: str, options: str, episodes: str, *cells: str) -> Iterator[str]:
        try:
            page.access.require_operator(request)
            named: dict[str, Any] = {
                name: with_paths(text.strip()) for name, text in zip(own, cells, strict=True) if (text or "").strip()
            }
            named |= {name: option_lines(named[name]) for name in LIST_SETTINGS if name in named}
            if not (named or options.strip()):
                raise RewardLabError("Say what should differ: an option, a task file, an environment or a rival.")
            episodes = episodes.strip()
            if episodes and not (episodes.isdecimal() and len(episodes) < 6 and 2 <= int(episodes) <= 10_000):
                raise RewardLabError(
                    f"“Episodes” should be a whole number from 2 up to 10,000, but is {episodes[:60]}."
                )
            folder = page.sources.run(run)
            given = parse_options(option_lines(options))
            flags: dict[str, Any] = _own_code(folder, named) | named | {"options": given}
            yield busy(f"{run} is playing, untrained and trained")
            testing = functools.partial(api.Run(folder.path.absolute()).test, int(episodes or 0) or None, **flags)
            secrets = folder.config_with_secrets().get("options", {})
            done = RunFolder(call_apart(testing, TIME_LIMIT_S, secrets).path)
            metrics = read_metrics(done)
            found = [headline.sentence(metrics, done.record()), *headline.findings(metrics, done.record())]
            yield notice(" ".join([f"{run} on those tasks: {metrics.verdict}.", *found]))
        except (RewardLabError, OSError, ValueError) as error:
            yield failure(error)

    with gr.Accordion("Test on other tasks", open=False):
        options = gr.Textbox("", label="Other options", placeholder="KEY=VALUE", max_lines=4)
        labels = {
            "tasks": "Other task file",
            "reward": "Other rewards",
            "tools": "Other tools",
            "env": "Other environment",
            "holdout_reward": "Other holdout rewards",
        }
        own = {
            name: gr.Textbox("", label=label, placeholder="the run's", max_lines=1) for name, label in labels.items()
        }
        own["rival"] = gr.Textbox("", label="Rivals to test", placeholder="few-shot, sft, a model or a URL; one a line")
        episodes = gr.Textbox("", label="Episodes", placeholder="as in the run", max_lines=1)
        uploader = upload_button("Upload other tasks", "other-tasks")
        button, said = gr.Button("Test"), message("test-message")
    fill_on_upload(page, uploader, "tasks", own["tasks"], said)
    inputs = [page.run, options, episodes, *own.values()]
    return button.click(test, inputs, said, api_visibility="undocumented", show_progress="hidden")
