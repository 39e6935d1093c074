"""Each final task with its prompt and its answer, and the reply before and after training."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from rewardlab.episode import Episode
from rewardlab.errors import RewardLabError
from rewardlab.report.breakdown_view import FIELD
from rewardlab.stats.metrics import Evaluations
from rewardlab.stats.slices import Slices, as_text, fields_right, task_pairs
from rewardlab.stats.tasks import Tasks
from rewardlab.store import folder as names
from rewardlab.store.folder import RunFolder
from rewardlab.store.run_tasks import stored_tasks


@dataclass(frozen=True)
class Try:
    seed: int
    reply: str
    reward: float
    success: bool | None
    said: str  # the class that it names


@dataclass(frozen=True)
class TaskRow:
    prompt: str
    answer: str
    pre: Try
    post: Try
    change: str
    slices: Mapping[str, str]
    wrong_fields: frozenset[str]  # after training

    def is_in(self, by: str, value: str) -> bool:
        return self.slices.get(by) == value or (by == FIELD and value in self.wrong_fields)


def _prompts(folder: RunFolder, episodes: list[Episode]) -> dict[int, str]:
    """Give the prompts by seed, as the file has them and not in a chat template."""
    with contextlib.suppress(RewardLabError, ValueError):
        if (folder / names.TASKS).exists():
            tasks = stored_tasks(folder)
            chats = {each.seed: tasks.info.columns.messages(tasks.task(each.seed).row) for each in episodes}
            return {
                seed: "\n\n".join(m["content"] for m in chat if m["role"] != "system") for seed, chat in chats.items()
            }
    return {each.seed: each.steps[0].prompt for each in episodes if each.steps}


def task_rows(folder: RunFolder, evaluations: Evaluations) -> list[TaskRow]:
    before, after = evaluations["pre"], evaluations["post"]
    slices, prompts = Slices([*before, *after]), _prompts(folder, after)

    def tried(episode: Episode) -> Try:
        reply = f"Lost: {episode.error}" if episode.error else episode.reply
        said = slices.class_said(episode) if slices.classes else ""
        return Try(episode.seed, reply, episode.total_reward, episode.success, said)

    return [
        TaskRow(
            prompts.get(pair.after.seed, ""),
            "" if pair.after.answer is None else as_text(pair.after.answer),
            tried(pair.before),
            tried(pair.after),
            pair.change,
            slices.of(pair.after),
            frozenset(name for name, is_right in fields_right(pair.after).items() if not is_right),
        )
        for pair in task_pairs(before, after, Tasks.among([before, after], seeded=folder.record().env_seeded))
    ]
