"""A Gymnasium environment's observations and actions in words, where it gives the means."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewardlab.envs.adapters.openenv.observations import as_text
from rewardlab.files import as_json


class Words:
    """For any environment: its own text rendering, else its numbers. `game` is the one within the wrappers."""

    goal: str | None = None
    needs_history = True

    def __init__(self, game: Any) -> None:
        self.game = game

    def actions(self) -> Sequence[str] | None:
        if hasattr(self.game, "get_action_meanings"):
            return [name.lower() for name in self.game.get_action_meanings()]
        named = getattr(self.game, "actions", None)
        return [each.name.lower() for each in named] if isinstance(named, enum.EnumMeta) else None  # type: ignore[var-annotated]

    def observation(self, seen: Any) -> str:
        if isinstance(seen, str):
            return seen
        if self.game.render_mode == "ansi" and isinstance(drawn := self.game.render(), str):
            return drawn.strip("\n")
        plain = _rounded(as_json(seen))
        return as_text(plain if isinstance(plain, dict) else {"observation": plain}, named=True)

    def success(self, reward: float, terminated: bool, info: dict[str, Any]) -> bool | None:
        """Whether the episode succeeded, if the environment says so. `reward` is the last step's."""
        return None if (found := info.get("is_success", info.get("success"))) is None else bool(found)

    def task(self) -> Any:
        """What tells apart two starts that look alike."""

    def is_chancy(self) -> bool | None:
        """Whether luck follows the start, so that each seed is a task of its own. None: see if it draws numbers."""
        return None


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, 3) if isinstance(value, float) else value


class _Known(Words):
    needs_history = False
    names: Sequence[str]

    def actions(self) -> Sequence[str]:
        return self.names

    def success(self, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
        return terminated and reward > 0

    def is_chancy(self) -> bool:
        return any(len(outcomes) > 1 for moves in self.game.P.values() for outcomes in moves.values())


class Blackjack(_Known):
    goal, names = "Blackjack: beat the dealer without going over 21.", ("stick", "hit")

    def observation(self, seen: Any) -> str:
        total, dealer, usable_ace = seen
        hand = f"{'soft' if usable_ace else 'hard'} {total}"
        return f"The dealer shows {'an ace' if dealer == 1 else dealer}. You hold {hand}."

    def is_chancy(self) -> bool:
        return True


def _offset(rows: int, columns: int) -> str:
    steps = [f"{abs(n)} {ways[n > 0]}" for n, ways in ((rows, ("up", "down")), (columns, ("left", "right"))) if n]
    return " and ".join(steps) or "here"


_STEPS = {"left": (0, -1), "down": (1, 0), "right": (0, 1), "up": (-1, 0)}


def _around(cells: Sequence[Sequence[str]], row: int, column: int) -> str:
    def at(down: int, right: int) -> str:
        is_inside = 0 <= row + down < len(cells) and 0 <= column + right < len(cells[0])
        return cells[row + down][column + right] if is_inside else "edge"

    return " ".join(f"{way.capitalize()}: {at(*step)}." for way, step in _STEPS.items())


class FrozenLake(_Known):
    names = tuple(_STEPS)

    @property
    def goal(self) -> str:  # type: ignore[override]
        return "Cross the ice to the goal G, and avoid the holes H. You are P." + (
            " You may slip." if self.is_chancy() else ""
        )

    def observation(self, seen: Any) -> str:
        tiles = self.game.desc.astype(str)
        row, column = divmod(int(seen), self.game.ncol)
        cells = [[{"H": "hole", "G": "goal"}.get(tile, "ice") for tile in line] for line in tiles]
        around = _around(cells, row, column)
        drawn = np.where(np.isin(tiles, ["H", "G"]), tiles, ".")
        drawn[row, column] = "P"
        return "\n".join([around, *map("".join, drawn)])


class CliffWalking(_Known):
    goal = "Walk to the goal in few steps. A step off the cliff costs 100, and sends you back."
    names = ("up", "right", "down", "left")

    def observation(self, seen: Any) -> str:
        rows, columns = self.game.shape
        row, column = divmod(int(seen), columns)
        cells = [["ground"] * columns] * (rows - 1) + [["ground", *["cliff"] * (columns - 2), "goal"]]
        return f"The goal is {_offset(rows - 1 - row, columns - 1 - column)}. {_around(cells, row, column)}"

    def success(self, reward: float, terminated: bool, info: dict[str, Any]) -> bool:
        return terminated


class Taxi(_Known):
    goal = "Drive the taxi to the passenger, pick them up, drive to their destination and drop them off."
    names = ("down", "up", "right", "left", "pickup", "dropoff")

    def observation(self, seen: Any) -> str:
        row, column, passenger, destination = map(int, self.game.decode(int(seen)))
        places = [_offset(at[0] - row, at[1] - column) for at in self.game.locs]
        blocked = [
            way for way, is_open in zip(self.names[:4], self.game.action_mask(int(seen)), strict=False) if not is_open
        ]
        return (
            f"The taxi is in row {row + 1}, column {column + 1}. Walls: {', '.join(blocked) or 'none'}. "
            f"The passenger is {[*places, 'in the taxi'][passenger]}. The destination is {places[destination]}."
        )

    def is_chancy(self) -> bool:
        return super().is_chancy() or bool(getattr(self.game, "fickle_passenger", False))


class MiniGrid(_Known):
    """Describes only what is in the agent's own view."""

    goal = "Do the mission in a grid world. Left and right turn you."
    names = ("left", "right", "forward", "pickup", "drop", "toggle", "done")

    def actions(self) -> Sequence[str]:
        return self.names[: self.game.action_space.n]

    def observation(self, seen: Any) -> str:
        from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

        view, things = seen["image"], []
        middle, last = len(view) // 2, len(view) - 1  # where the agent stands, facing up
        for across, depth in np.ndindex(view.shape[:2]):
            number, colour, state = map(int, view[across, depth])
            ahead, side, kind = last - depth, across - middle, IDX_TO_OBJECT[number]
            if kind not in ("unseen", "empty", "floor") and (kind != "wall" or not side):
                name = kind if kind in ("wall", "goal", "lava") else f"{IDX_TO_COLOR[colour]} {kind}"
                steps = [f"{ahead} ahead"] if ahead else []
                if side:
                    steps.append(f"{abs(side)} {'right' if side > 0 else 'left'}")
                shut = f"{('open', 'closed', 'locked')[state]} " if kind == "door" else ""
                things.append((ahead + abs(side), f"{shut}{name} {' and '.join(steps) or 'in hand'}"))
        return f"Mission: {seen['mission']}.\nYou see: {'; '.join(text for _, text in sorted(things)) or 'nothing'}."

    def task(self) -> Any:
        return [self.game.grid.encode().tolist(), as_json(self.game.agent_pos), int(self.game.agent_dir)]

    def is_chancy(self) -> bool:
        return hasattr(self.game, "obstacles")


_BY_CLASS = {
    "BlackjackEnv": Blackjack,
    "FrozenLakeEnv": FrozenLake,
    "CliffWalkingEnv": CliffWalking,
    "TaxiEnv": Taxi,
    "MiniGridEnv": MiniGrid,
}


def words_for(game: Any) -> Words:
    own = (kind for kind in type(game).__mro__ if kind.__module__.startswith(("gymnasium.", "minigrid.")))
    return next((_BY_CLASS[kind.__name__] for kind in own if kind.__name__ in _BY_CLASS), Words)(game)
