"""From messages to a prompt's tokens, and from a reply's tokens to text."""

import contextlib
import datetime
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.prompts import alternating, plain_prompt, with_calls_as_text
from rewardlab.chat.reasoning import MARKS, strip_reasoning
from rewardlab.envs.contract import Message, Tool
from rewardlab.errors import RewardLabError, describe
from rewardlab.sampling.template import MARK, REFUSALS, CallFrame, Template

ALWAYS_THINKING_TOKENS = 512
MOST_RESERVED_TOKENS = 1024  # of the context, kept free of history for the reply


class PromptTooLong(RewardLabError):
    """A prompt does not fit the model's context, which loses its episode."""


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    messages: Sequence[Message]
    reasoning: tuple[str, str, str] | None = None  # what must open the reply's reasoning, close it, and follow that


class ChatFormat:
    """A conversation is any list of system, user, assistant and tool messages.

    `ends_generation` are the stop tokens that the model itself names. Templates that print the date are given `today`.
    """

    def __init__(self, tokenizer: Any, ends_generation: Sequence[int], context: int, today: datetime.date) -> None:
        self._tokenizer, self.context_length = tokenizer, context
        self._template = Template(tokenizer, today) if tokenizer.chat_template else None
        self._marks = self._template.marks if self._template else MARKS[-1]
        self.always_thinks = bool(self._template and self._template.always_thinks)
        closing = self.tokens(self._template.closing.strip())[:1] if self._template else []
        end_of_turn = [token for token in closing if token in tokenizer.added_tokens_decoder]
        found = [*end_of_turn, tokenizer.eos_token_id, *ends_generation]
        self.stop_tokens: list[int] = [token for token in dict.fromkeys(found) if token is not None]

    def token_texts(self, tokens: Sequence[int]) -> list[str]:
        return list(self._tokenizer.decode([[token] for token in tokens])) if tokens else []

    @property
    def calls_tools(self) -> bool:
        return bool(self._template and self._template.calls_tools)

    @functools.cached_property
    def call_frame(self) -> CallFrame | None:
        return self._template.call_frame(self._stop_texts) if self._template else None

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), *, thinking: bool = False, whole: bool = False
    ) -> Prompt:
        """Render and tokenise a conversation. If the last message is the assistant's, the reply continues it.

        A history that outgrows the model loses its oldest turns, unless it must stay `whole`. The first turn, which
        sets the task, goes last.
        """
        begun = list(messages[-1:]) if len(messages) > 1 and messages[-1]["role"] == "assistant" else []
        messages = messages[: len(messages) - len(begun)]
        room = self.context_length - min(self.context_length // 4, MOST_RESERVED_TOKENS)
        if thinking:  # as such models are trained, and most of their templates do themselves
            messages = [_without_reasoning(message) for message in messages]
        while True:
            text = self._render(messages, tools, thinking)
            if begun:
                text, reasoning = self._begun(text, begun[0]["content"]), None
            else:
                text, reasoning = self._opened(text, bool(tools), thinking)
            tokens = self._tokenizer.encode(text, add_special_tokens=not self._template)
            if whole or len(tokens) <= room or len(shorter := _without_oldest_turns(messages)) == len(messages):
                break
            messages = shorter
        if len(tokens) >= self.context_length:
            raise PromptTooLong(
                f"A prompt has {len(tokens)} tokens, but the model reads at most {self.context_length}."
            )
        return Prompt(text, tokens, [*messages, *begun], reasoning)

    def reads_whole(self, messages: Sequence[Message], tools: Sequence[Tool], reply_tokens: int) -> bool:
        """Say whether the model has room for every message, and then for a reply."""
        try:
            prompt = self.prompt(messages, tools)
        except PromptTooLong:
            return False
        return len(prompt.messages) == len(messages) and len(prompt.tokens) + reply_tokens <= self.context_length

    def text(self, reply: Sequence[int]) -> str:
        """Decode a reply as it was written, special tokens and all, less the one that ends the turn."""
        words = reply[:-1] if reply and reply[-1] in self.stop_tokens else reply
        return str(self._tokenizer.decode(words, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def thinking_tokens(self, given: int | None) -> int:
        """Give the budget for reasoning, where the setting `thinking` may be left out."""
        if given is not None:
            return given
        return ALWAYS_THINKING_TOKENS if self.always_thinks else 0

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def reply_tokens(self, text: str) -> list[int]:
        """Free text as the model would write it, with the end of its turn."""
        return [*self.tokens(text), *self.stop_tokens[:1]]

    def call_tokens(self, message: Message, tools: Sequence[Tool]) -> list[int]:
        """Encode a message that calls tools as the model would write it, where the template has a syntax for that."""
        assert self._template
        tokens = self.tokens(self._template.written(message, tools))
        end = next((at for at, token in enumerate(tokens) if token in self.stop_tokens), None)
        return [*tokens, *self.stop_tokens[:1]] if end is None else tokens[: end + 1]

    def closes_reasoning(self, tokens: Sequence[int]) -> bool:
        return self._marks.closer in self.text(tokens)

    @property
    def _stop_texts(self) -> list[str]:
        return [self._tokenizer.decode([token]) for token in self.stop_tokens]

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool], thinking: bool) -> str:
        if not (template := self._template):
            return plain_prompt(messages)
        messages = messages if template.calls_tools else with_calls_as_text(messages)
        # Many templates know only a user and an assistant, who take turns.
        with contextlib.suppress(*REFUSALS):
            if _shows_every_role(template, messages, tools):
                return template.apply(messages, tools, thinking=thinking)
        try:
            return template.apply(alternating(messages), tools, thinking=thinking)
        except REFUSALS as error:
            raise RewardLabError(f"The model's chat template refuses this conversation ({describe(error)}).") from error

    def _begun(self, prompt: str, begun: str) -> str:
        """Reasoning that both the template and the reply open is opened once."""
        if self._template and self._template.is_reasoning(prompt) and begun.lstrip().startswith(self._marks.opener):
            return prompt + begun.lstrip().removeprefix(self._marks.opener).lstrip("\n")
        return self._opened(prompt, may_call=False, thinking=False)[0] + begun

    def as_written(self, prompt: Prompt, reply: Sequence[int]) -> str:
        """Give a reply's text, with the opening of its reasoning if the prompt held that."""
        is_opened = prompt.reasoning is not None and not prompt.reasoning[0]
        return (f"{self._marks.opener}\n" if is_opened else "") + self.text(reply)

    def _opened(self, prompt: str, may_call: bool, thinking: bool) -> tuple[str, tuple[str, str, str] | None]:
        """The prompt as far as the model's first choice, and what must frame its reasoning."""
        template, marks = self._template, self._marks
        inside = bool(template and template.is_reasoning(prompt))
        opening = template.opening if template and prompt.endswith(template.cue) and not may_call else ""
        if not thinking:
            return prompt + (f"\n{marks.closer}{marks.after}" if inside else opening), None
        line = "" if marks is MARKS[0] else "\n"
        return prompt, ("" if inside else marks.opener + line, line + marks.closer, marks.after + opening)


def _without_reasoning(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    return message | {"content": strip_reasoning(message["content"]).lstrip()}


def _shows_every_role(template: Template, messages: Sequence[Message], tools: Sequence[Tool]) -> bool:
    """Some templates leave out, without a word, a tool's message or a system message that does not come first."""
    unusual = [at for at, each in enumerate(messages) if each["role"] == "tool" or (at and each["role"] == "system")]
    marked = [{**each, "content": MARK} if at in unusual else each for at, each in enumerate(messages)]
    return not unusual or template.apply(marked, tools).count(MARK) >= len(unusual)


def _without_oldest_turns(messages: Sequence[Message]) -> list[Message]:
    """A turn begins with the user's message or, once only one of those is left, with a call to a tool."""
    for role in ("user", "assistant"):
        starts = [index for index, message in enumerate(messages) if message["role"] == role]
        if (earlier := len(starts) - 1) > 0:
            first = 1 if earlier > 1 else 0
            return [*messages[: starts[first]], *messages[starts[first + max(1, earlier // 4)] :]]
    return list(messages)
