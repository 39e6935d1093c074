"""From a reply to the action, or the plan, that it holds."""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.calls import call_in
from rewardlab.chat.json_in_text import json_values
from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.schemas.fitting import Fitter
from rewardlab.chat.tool_actions import read_tool_action
from rewardlab.envs.contract import EnvSpec, Observation
from rewardlab.episode import Action

MAX_REPLY_CHARACTERS = 1_000_000
TOKEN_IDS = "token_ids"  # in an action, where the environment reads them


@dataclass(frozen=True)
class Plan:
    actions: list[Action]
    dropped: list[str]  # one sentence for each item that is not played


def is_free_text(spec: EnvSpec, observation: Observation) -> bool:
    """Whether the reply to this observation is the action's text itself, and not JSON."""
    return spec.text_field is not None and observation.menu is None


class ReplyReader:
    """Reads replies against one environment's action schema."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.valid_action = Fitter(spec.action_schema)
        # Policies repeat a few replies many times, and validation is the slow part of random play.
        self._in_json: Callable[[str], Action | None] = functools.lru_cache(1024)(self._last_action)

    def action(self, text: str, observation: Observation | None = None) -> Action | None:
        """What a reply to `observation` means. Free text is taken exactly as it was written."""
        text, field = text[:MAX_REPLY_CHARACTERS], self._spec.text_field
        if call := call_in(observation):
            return call.action(text)
        if self._spec.adaptation.tools:
            return read_tool_action(self._spec.adaptation, text)
        if field is None:
            return self._in_json(text)
        if observation and not is_free_text(self._spec, observation):
            return self._in_json(text) or self._as_text(field, strip_reasoning(text).strip())
        return self._as_text(field, text)

    def actions_in_json(self, text: str) -> Iterator[Action]:
        """Give the valid actions outside any reasoning, from the last to the first."""
        values = json_values(strip_reasoning(text), "{", last_first=True)
        return (action for value in values if (action := self.valid_action(value)) is not None)

    def _last_action(self, text: str) -> Action | None:
        return next(self.actions_in_json(text), None)

    def _as_text(self, field: str, text: str) -> Action | None:
        return self.valid_action({field: text}) if text.strip() else None

    def plan(self, text: str) -> Plan | None:
        """The first JSON array outside any reasoning block that holds a valid action."""
        for items in json_values(strip_reasoning(text[:MAX_REPLY_CHARACTERS]), "["):
            if any(self.valid_action(item) is not None for item in items):
                return self._trim(items)
        return None

    def _trim(self, items: list[Any]) -> Plan:
        """End the plan at its first final action, and keep that one last if the turns run out."""
        kept: dict[int, Action] = {}
        dropped: dict[int, str] = {}
        ended = False
        for index, item in enumerate(items, start=1):
            if ended:
                dropped[index] = "comes after the final action"
            elif (action := self.valid_action(item)) is None:
                dropped[index] = f"is not a valid action: {json.dumps(item, ensure_ascii=False)[:200]}"
            else:
                kept[index] = action
                ended = self._spec.is_final(action)
        limit = self._spec.max_turns
        over_budget = list(kept)[limit - 1 : -1] if ended else list(kept)[limit:]
        for index in over_budget:
            dropped[index] = f"is past the budget of {limit} actions"
            del kept[index]
        return Plan(list(kept.values()), [f"Item {index} {dropped[index]}" for index in sorted(dropped)])
