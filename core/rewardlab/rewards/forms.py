"""Whether a function was written for text or for chats.

TRL gives a completion in the form of its prompt. A function is given the other form only where it is seen to read
that one: it is called once with values that note how they are used. Whether it raises plays no part.
"""

import inspect
from collections.abc import Iterator
from typing import Any, Literal

from rewardlab.rewards.column_use import Mentions
from rewardlab.rewards.functions import Function, as_chats, as_text
from rewardlab.rewards.reward import RewardInput
from rewardlab.user_code.worker import then

Form = Literal["text", "chat"]

# These take only text, and are written in C, so a list cannot note that it was handed to one.
_READING_TEXT = frozenset(["search", "match", "fullmatch", "findall", "finditer", "sub", "loads", "parse"])


def _noting_text(text: str, seen: set[Form]) -> str:
    class Text(str):
        def __getitem__(self, key: Any) -> str:
            return self.get(key) if isinstance(key, str) else Text(super().__getitem__(key))

        def __iter__(self) -> Iterator[str]:
            return map(Text, super().__iter__())

        def get(self, key: str, default: Any = None) -> str:
            seen.add("chat")
            return text

    return Text(text)


def _noting_chat(chat: list[Any], seen: set[Form]) -> list[Any]:
    class Chat(list[Any]):
        def __getattr__(self, name: str) -> Any:
            if hasattr(str, name):
                seen.add("text")
            raise AttributeError(name)

        def __contains__(self, item: object) -> bool:
            return self == item

        def __eq__(self, other: object) -> bool:
            seen.add("text" if isinstance(other, str) else "chat")
            return False

        def __getitem__(self, key: Any) -> Any:
            seen.add("chat")
            return super().__getitem__(key)

        def __iter__(self) -> Iterator[Any]:
            return iter(self[:])

        def __repr__(self) -> str:
            return repr(self[:])

    return Chat(chat)


def form_wanted(function: Function, task: RewardInput) -> Any:
    """Give the form that it needs, or None if that of the prompt serves. It may come as a coroutine."""
    if function.is_for_swift or not (function.is_for_trl or function.reply_parameter == "completion"):
        return "text"
    seen: set[Form] = set()
    is_text = task.prompt_text is not None or not function.is_for_trl

    def noting(task: RewardInput) -> tuple[Any, Any]:
        if is_text:
            return _noting_text(as_text(task)[0], seen), _noting_text(task.reply, seen)
        return as_chats(task)[0], _noting_chat(as_chats(task)[1], seen)

    def decide(outcome: object) -> Form | None:
        if is_text and seen:
            return "chat"
        if is_text:
            return None if function.is_for_trl else "text"
        if seen:
            return None if "chat" in seen else "text"
        names = Mentions(function.function, with_attributes=True).names
        is_like_swifts = not (inspect.isroutine(function.function) or hasattr(function.function, "func"))
        return "text" if "content" not in names and (is_like_swifts or names & _READING_TEXT) else None

    try:
        return then(function([task], noting), decide, recover=decide)
    except (Exception, SystemExit) as error:
        return decide(error)
