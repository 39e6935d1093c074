"""From a row's cells to its prompt and its answer."""

import re
from typing import Any

from pydantic import BaseModel

from rewardlab.chat.messages import as_chat
from rewardlab.chat.templated import Untemplated, untemplated
from rewardlab.envs.contract import Message
from rewardlab.envs.tasks.cells import cell, cell_data, cell_text, is_empty
from rewardlab.envs.tasks.multiple_choice import are_shown, letter_counted, letter_named, letter_of_text, options_of
from rewardlab.files import compact_json
from rewardlab.tables.rows import Row

PLACEHOLDER = re.compile(r"\{([\w .-]+)\}")
_OF_TOOLS = 'You have these tools. To call some, reply with a JSON list of objects, each with "name" and "arguments".'


class Columns(BaseModel, frozen=True):
    prompt: tuple[str, ...]  # joined by empty lines, or put into `template`
    template: str | None = None
    system: str | None = None
    options: tuple[str, ...] = ()  # of a multiple choice: a column for each, or one that lists them
    tools: str | None = None  # their descriptions, where the reply is a call that nothing carries out
    is_begun: bool = False  # a chat's last message, if it is the assistant's, begins the reply and is no answer
    reads_templates: bool = False  # a text that is in a chat template becomes messages
    answer: str | None = None
    answer_fields: tuple[str, ...] = ()  # in its place, columns that are the fields of an object
    first_option: int | None = None  # the answer is an option's number, counted from this
    labels: tuple[str, ...] = ()  # the answer is a class's number, and these are the names
    answer_doubt: str | None = None  # why there is no answer column; it matters only to a reward that needs one
    unshown: tuple[str, ...] = ()  # columns that may be part of the prompt

    @property
    def shown(self) -> tuple[str, ...]:
        return (*self.prompt, *self.options)

    @property
    def names(self) -> frozenset[str]:
        return frozenset(filter(None, [*self.shown, self.system, self.tools, self.answer, *self.answer_fields]))

    def chat(self, row: Row) -> list[Message] | None:
        return None if self.template or len(self.prompt) > 1 else as_chat(cell(row, self.prompt[0]))

    def prompt_text(self, row: Row) -> str | None:
        """Give the prompt as a function for TRL gets it, unless it is a chat."""
        if self.chat(row):
            return None
        return cell(row, self.prompt[0]) if self._untemplated(row) else self.messages(row)[-1]["content"]

    def messages(self, row: Row) -> list[Message]:
        chat, begun = self._asked(row)
        if not any(message["content"].strip() for message in chat):
            raise ValueError(f"its {self.prompt[0]} is empty")
        if more := self._what_to_choose_from(row, chat[-1]["content"]):
            chat[-1] = chat[-1] | {"content": f"{chat[-1]['content']}\n\n{more}"}
        if self.system and chat[0]["role"] != "system" and (system := cell_text(row.get(self.system))):
            chat.insert(0, {"role": "system", "content": system})
        if self.tools and not is_empty(tools := cell_data(row, self.tools)) and tools != "[]":
            own = [chat.pop(0)["content"]] if chat[0]["role"] == "system" else []
            chat.insert(0, {"role": "system", "content": "\n\n".join([*own, f"{_OF_TOOLS}\n{cell_text(tools)}"])})
        return [*chat, {"role": "assistant", "content": begun}] if begun else chat

    def answer_of(self, row: Row) -> Any:
        if self.answer_fields:
            return {name: None if is_empty(row.get(name)) else row[name] for name in self.answer_fields}
        if self.answer is None:
            templated = self._untemplated(row)
            return None if self.is_begun else _last_reply(templated.messages if templated else self.chat(row))
        if chat := as_chat(found := cell(row, self.answer)):
            return _last_reply(chat)
        if self.labels:
            return self.labels[found] if isinstance(found, int) and 0 <= found < len(self.labels) else None
        if self.first_option is not None and not is_empty(found):
            if (letter := letter_counted(found, options_of(row, self.options), self.first_option)) is None:
                raise ValueError(f"its {self.answer} is {found!r:.40}, which is no option's number")
            return letter
        return None if found == "" else found

    def spellings(self, row: Row) -> tuple[str, ...]:
        """Give other ways to say the answer: an option's letter, its text or both, or a class's number."""
        if not self.options:
            return (str(cell(row, self.answer)),) if self.labels and self.answer and not self._are_numbers else ()
        options, answer = options_of(row, self.options), self.answer_of(row)
        if (letter := letter_named(answer, options) or letter_of_text(answer, options)) is None:
            return ()
        text = options[letter]
        is_distinct = letter_named(text, options) in (None, letter)
        both = (f"{letter}. {text}", f"{letter}) {text}", f"({letter}) {text}", f"{letter}: {text}")
        return (letter, *both, *([text] if is_distinct else []))

    @property
    def _are_numbers(self) -> bool:
        return any(label[:1].isdigit() for label in self.labels)

    def _untemplated(self, row: Row) -> Untemplated | None:
        is_one_text = self.reads_templates and not self.template and len(self.prompt) == 1
        return untemplated(text) if is_one_text and isinstance(text := cell(row, self.prompt[0]), str) else None

    def _asked(self, row: Row) -> tuple[list[Message], str]:
        """Give the messages up to the reply, and what is begun of that."""
        chat, begun = self.chat(row), ""
        if not chat and (templated := self._untemplated(row)):
            chat, begun = templated
        elif chat and self.is_begun and chat[-1]["role"] == "assistant":
            begun = chat[-1]["content"]
        if chat is not None:
            while chat and chat[-1]["role"] == "assistant":
                chat.pop()
            return chat, begun
        if self.template:
            text = PLACEHOLDER.sub(lambda name: self._filled(row, name), self.template)
            return [{"role": "user", "content": text}], ""
        parts = (cell_text(cell(row, name)) for name in self.prompt)
        return [{"role": "user", "content": "\n\n".join(filter(str.strip, parts))}], ""

    def _what_to_choose_from(self, row: Row, request: str) -> str:
        if not self.options:
            are_named = all(label.casefold() in request.casefold() for label in self.labels)
            return "" if are_named else f"Answer with one of: {', '.join(self.labels)}."
        if are_shown(options := options_of(row, self.options), request):
            return ""
        return "\n".join(f"{letter}. {text}" for letter, text in options.items())

    def _filled(self, row: Row, placeholder: re.Match[str]) -> str:
        return cell_text(cell(row, placeholder[1])) if placeholder[1] in self.prompt else placeholder[0]


def _last_reply(chat: list[Message] | None) -> Any:
    if not chat or chat[-1]["role"] != "assistant":
        return None
    calls = [call["function"] for call in chat[-1].get("tool_calls") or ()]
    return compact_json(calls) if calls and not chat[-1]["content"] else chat[-1]["content"]
