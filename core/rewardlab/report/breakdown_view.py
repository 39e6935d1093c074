"""The chart of every player, and the tables of where a model fails, as the templates and the terminal take them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from matplotlib.ticker import MaxNLocator

from rewardlab.episode import iter_episodes
from rewardlab.report import wording
from rewardlab.stats.amounts import amount, difference, with_interval
from rewardlab.stats.metrics import characters
from rewardlab.stats.results import Change, Metrics
from rewardlab.stats.scores import REWARD, SUCCESS
from rewardlab.stats.slices import BY_REWARD, BY_SUCCESS
from rewardlab.store import folder as names
from rewardlab.store.folder import PlayerRecord, RunFolder
from rewardlab.store.players import PLAYERS
from rewardlab.words import duration

FIELD = "field"


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[list[str]]  # the first is the header
    sliced_by: str | None = None  # then each row's first cell is a value, by which the tasks can be filtered


def players_chart(metrics: Metrics) -> list[dict[str, Any]]:
    """Give a panel for success and one for reward, or one alone where they are the same. Places are in percent."""
    players = metrics.players
    measures = [name for name in (SUCCESS, REWARD) if metrics.post[name] is not None]
    if all(each.success_rate == each.mean_reward for each in players.values()):
        measures = measures[:1]
    return [_panel(metrics, measure) for measure in measures]


def _panel(metrics: Metrics, measure: str) -> dict[str, Any]:
    values = {who: each[measure] for who, each in metrics.players.items() if each[measure] is not None}
    bounds = {who: metrics.intervals[who].get(measure) or [value, value] for who, value in values.items()}
    ends = [0, 1] if measure == SUCCESS else [end for pair in bounds.values() for end in pair]
    ticks = list(map(float, MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(min(ends), max(ends))))

    def place(value: float) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    rows = [
        {
            "who": who,
            "title": metrics.title_of(who),
            "colour": PLAYERS[who].colour,
            "at": place(value),
            "span": list(map(place, bounds[who])),
            "value": amount(measure, value),
            "whole": with_interval(measure, value, metrics.intervals[who].get(measure)),
        }
        for who, value in values.items()
    ]
    labels = [(place(tick), f"{tick:.0%}" if measure == SUCCESS else f"{tick:z.3g}") for tick in ticks]
    return {"title": "Success" if measure == SUCCESS else "Mean reward", "rows": rows, "ticks": labels}


def _rows(first: str, changes: Mapping[str, Change], measure: str, *, counted: bool = True) -> list[list[str]]:
    def cell(change: Change, name: str) -> str:
        return with_interval(measure, change[name], change.intervals[name], "+" if name == "difference" else "")

    rows = [[first, "Tasks", "Before", "After", "Change"]]
    rows += (
        [name, str(c.n), *(cell(c, each) for each in ("pre", "post", "difference"))] for name, c in changes.items()
    )
    return rows if counted else [[row[0], *row[2:]] for row in rows]


def breakdown_tables(metrics: Metrics) -> Iterator[Table]:
    """Yield the tables by slice, field and reward term. In each table of slices, the worst comes first."""
    measure = REWARD if metrics.post.success_rate is None else SUCCESS
    for name, values in metrics.slices.items():
        title = f"{'Success' if measure == SUCCESS else 'Reward'} by {name}"
        yield Table(title, _rows(name[:1].upper() + name[1:], values, measure), name)
    if metrics.fields:
        yield Table("Right by field", _rows("Field", metrics.fields, SUCCESS), FIELD)
    if metrics.terms:
        yield Table("Reward by term", _rows("Term", metrics.terms, REWARD, counted=False))
    if metrics.holdout:
        yield Table("Holdout rewards, never trained on", _rows("Reward", metrics.holdout, REWARD, counted=False))


def rivals_table(folder: RunFolder, metrics: Metrics) -> list[list[str]]:
    """Give the table of the trained model and its rivals. Empty if there is no rival."""
    if not metrics.rivals:
        return []
    record = folder.record()
    read = {who: rival.prompt_characters for who, rival in metrics.rivals.items()}
    read = {"post": characters(list(iter_episodes(folder / names.EVALUATIONS["post"])))["prompt_characters"]} | read
    rows = [["Model", "Mean reward", "Trained minus this", "Decoding", "Training", "Answering", "Characters read"]]
    for who, count in read.items():
        played, gain = record.players.get(who, PlayerRecord()), metrics.post_against.get(who)
        rows.append(
            [
                metrics.title_of(who),
                with_interval(REWARD, metrics.players[who].mean_reward, metrics.intervals[who][REWARD]),
                difference(gain) if gain else "",
                wording.decoding(metrics.decoding[who]),
                duration(played.training_s) if played.training_s else "–",
                duration(played.playing_s),
                f"{count:,} a task",
            ]
        )
    return rows


def changes_in_order(metrics: Metrics) -> dict[str, int]:
    usual = BY_REWARD if metrics.post.success_rate is None else BY_SUCCESS.values()
    return {name: metrics.changes.get(name, 0) for name in usual} if metrics.changes else {}
