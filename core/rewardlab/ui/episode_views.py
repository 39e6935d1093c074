"""Showing episodes from a run's files, one beside another."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardlab.envs.registry import env_factory, is_built_in, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.rollout.policies.scripted import picture_after
from rewardlab.store import folder as names
from rewardlab.store.episode_index import Entry, EpisodeIndex
from rewardlab.store.folder import RunFolder
from rewardlab.store.players import PLAYERS
from rewardlab.ui.components import render
from rewardlab.ui.sources import Sources

STAGES = {  # in the address -> title and file; the first that a run has is shown first
    "post": ("After training", names.EVALUATIONS["post"]),
    "no_grammar": ("After training, unconstrained", names.NO_GRAMMAR_EPISODES),
    "collected": ("Collected", names.COLLECTED_EPISODES),
    "training": ("Training", names.TRAIN_EPISODES),
    "pre": ("Before training", names.EVALUATIONS["pre"]),
    "warm_start": ("After the warm start", names.EVALUATIONS["warm_start"]),
    "checkpoints": ("Checkpoints", names.CHECKPOINT_EPISODES),
}
STAGES |= {who: (player.title, player.file) for who, player in PLAYERS.items() if who not in STAGES}
Shown = tuple[str, RunFolder, str, Entry]  # its title, run and stage


def texts_of(asked: Any) -> dict[str, str]:
    """The place in a page's address, which anyone can type."""
    pairs = asked.items() if isinstance(asked, dict) else ()
    return {name: value.strip()[:1000] for name, value in pairs if isinstance(value, str) and value.strip()}


def paged(items: Sequence[Any], at: int, size: int) -> dict[str, Any]:
    """The page that holds item `at`, with the first items of the pages around it."""
    start = at // size * size
    return {
        "items": items[start : start + size],
        "number": start // size + 1,
        "pages": -(-len(items) // size),
        "count": len(items),
        "previous": items[start - size] if start else None,
        "next": items[start + size] if start + size < len(items) else None,
    }


class EpisodeViews:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def index(self, folder: RunFolder, stage: str) -> EpisodeIndex:
        return self._sources.index(folder / STAGES[stage][1])

    def detail(self, shown: Sequence[Shown], group: Sequence[Entry] = ()) -> str:
        columns = [
            {
                "title": title,
                "episode": self.index(folder, stage).read(entry.offset),
                "key": {"run": folder.name, "stage": stage, "offset": entry.offset},
            }
            for title, folder, stage, entry in shown
        ]
        return render("detail", columns=columns, group=group, chosen=shown[0][3])

    def pictures(self, asked: Mapping[str, Any]) -> list[Any]:
        """Draw a turn's pictures by replaying the episode, which is only done with a built-in environment."""
        try:
            folder = self._sources.run(asked.get("run"))
            record = folder.record()
            if not is_built_in(env := record.config.get("env", "")):
                return []
            make_env = env_factory(env, record.config.get("options"))
            episode = self.index(folder, str(asked.get("stage"))).read(int(asked.get("offset", 0)))
            actions = [step.action for step in episode.steps[: int(asked.get("turn", 0)) + 1]]
            return picture_after(make_env, episode.seed, actions) if spec_of(make_env).id == record.env_id else []
        except (RewardLabError, ValueError, KeyError):
            return []
