"""From messages to a prompt's tokens, and from a reply's tokens to text."""

import contextlib
import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from rewardlab.envs.prompts import Message, plain_prompt
from rewardlab.errors import RewardLabError, describe

MOST_RESERVED_TOKENS = 1024  # of the context, kept free of history for the reply
_MARK = "Zq9Zq9"  # stands for a message's text, to learn what a template writes around it
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")  # a template cannot be handed a function in its place


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]


@dataclass(frozen=True)
class _Frame:
    """What a template writes around an answer."""

    cue: str = ""  # how a prompt ends
    opening: str = ""  # what must follow that for the answer to begin, past any reasoning
    end_of_turn: int | None = None


class ChatFormat:
    """A conversation is any list of system, user, assistant and tool messages.

    `ends_generation` are the stop tokens that the model itself names. Templates that print the date are given `today`.
    """

    def __init__(self, tokenizer: Any, ends_generation: Sequence[int], context: int, today: datetime.date) -> None:
        self._tokenizer, self._context = tokenizer, context
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._template = _TODAY.sub(lambda call: repr(today.strftime(call[2])), template)
        self._frame = self._find_frame() if template else _Frame()
        found = [self._frame.end_of_turn, tokenizer.eos_token_id, *ends_generation]
        self.stop_tokens: list[int] = [token for token in dict.fromkeys(found) if token is not None]

    def prompt(self, messages: Sequence[Message]) -> Prompt:
        """A history that outgrows the model loses its oldest turns; the first, which sets the task, goes last."""
        room = self._context - min(self._context // 4, MOST_RESERVED_TOKENS)
        while True:
            text = self._render(messages)
            tokens = self._tokenizer.encode(text, add_special_tokens=not self._template)
            if len(tokens) <= room or len(shorter := _without_oldest_turns(messages)) == len(messages):
                break
            messages = shorter
        if len(tokens) >= self._context:
            raise RewardLabError(f"A prompt has {len(tokens)} tokens, but the model reads at most {self._context}.")
        return Prompt(text, tokens)

    def text(self, reply: Sequence[int]) -> str:
        words = reply[:-1] if reply and reply[-1] in self.stop_tokens else reply
        return str(self._tokenizer.decode(words, skip_special_tokens=True))

    def reply_tokens(self, text: str) -> list[int]:
        """Free text as the model would write it, with the end of its turn."""
        return [*self._tokenizer.encode(text, add_special_tokens=False), *self.stop_tokens[:1]]

    def _render(self, messages: Sequence[Message]) -> str:
        if not self._template:
            return plain_prompt(messages)
        # Many templates know only a user and an assistant, who take turns.
        with contextlib.suppress(TemplateError, TypeError):
            if self._shows_every_role(messages):
                return self._opened(self._apply(messages, to_answer=True))
        try:
            return self._opened(self._apply(_alternating(messages), to_answer=True))
        except (TemplateError, TypeError) as error:
            raise RewardLabError(f"The model's chat template refuses this conversation ({describe(error)}).") from error

    def _opened(self, prompt: str) -> str:
        return prompt + self._frame.opening if prompt.endswith(self._frame.cue) else prompt

    def _shows_every_role(self, messages: Sequence[Message]) -> bool:
        """Some templates leave out, without a word, a tool's message or a system message that does not come first."""
        unusual = [
            at for at, each in enumerate(messages) if each["role"] == "tool" or (at and each["role"] == "system")
        ]
        marked = [{**each, "content": _MARK} if at in unusual else each for at, each in enumerate(messages)]
        return not unusual or self._apply(marked, to_answer=True).count(_MARK) >= len(unusual)

    def _apply(self, messages: Sequence[Message], to_answer: bool) -> str:
        options = {"tokenize": False, "enable_thinking": False, "chat_template": self._template}
        return str(self._tokenizer.apply_chat_template(list(messages), add_generation_prompt=to_answer, **options))

    def _find_frame(self) -> _Frame:
        question = {"role": "user", "content": "?"}
        try:
            asked = self._apply([question], to_answer=True)
            answered = self._apply([question, {"role": "assistant", "content": _MARK}], to_answer=False)
        except (TemplateError, TypeError):
            return _Frame()
        before, _, after = answered.partition(_MARK)
        opening = before.removeprefix(asked) if after and before.startswith(asked) else ""
        if not opening.strip() or opening.startswith("<think>"):  # some write an empty block into past turns only
            opening = "\n</think>\n\n" if asked.rstrip().endswith("<think>") else ""
        closing = self._tokenizer.encode(after.strip(), add_special_tokens=False)[:1]
        special = closing and closing[0] in self._tokenizer.added_tokens_decoder
        return _Frame(asked[-len("<think>") :], opening, closing[0] if special else None)


def _without_oldest_turns(messages: Sequence[Message]) -> list[Message]:
    """A turn begins with the user's message or, once only one of those is left, with a call to a tool."""
    for role in ("user", "assistant"):
        starts = [index for index, message in enumerate(messages) if message["role"] == role]
        if (earlier := len(starts) - 1) > 0:
            first = 1 if earlier > 1 else 0
            return [*messages[: starts[first]], *messages[starts[first + max(1, earlier // 4)] :]]
    return list(messages)


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """All that the assistant did not say becomes the user's, and neighbours of one role join."""
    joined: list[Message] = [] if messages[0]["role"] != "assistant" else [{"role": "user", "content": ""}]
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if joined and joined[-1]["role"] == role:
            joined[-1]["content"] += f"\n\n{message['content']}"
        else:
            joined.append({"role": role, "content": message["content"]})
    return joined
