"""Finding the task that a chat is on, whatever template or instructions its prompt has around it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rewardlab.envs.contract import Message
from rewardlab.envs.tasks.split_rule import words_of

_START = 3  # words by which a text is looked up


@dataclass(frozen=True)
class _Entry:
    key: str
    other_parts: tuple[str, ...]
    words: int  # in all its parts


class TaskMatcher:
    """An index from chats to tasks.

    A task matches a chat if each part of its prompt stands whole in it, and the longest in what the user says.
    """

    def __init__(self) -> None:
        self._lengths: dict[tuple[str, ...], set[int]] = defaultdict(set)  # of the texts that start so
        self._entries: dict[int, list[_Entry]] = defaultdict(list)  # by the hash of their longest part

    def add(self, key: str, parts: Sequence[str]) -> None:
        *others, longest = sorted(map(words_of, parts), key=len)
        if longest:
            self._lengths[tuple(longest[:_START])].add(len(longest))
            entry = _Entry(key, tuple(map(_spaced, filter(None, others))), len(longest) + sum(map(len, others)))
            self._entries[hash(tuple(longest))].append(entry)

    def keys(self, chat: Sequence[Message]) -> set[str]:
        """The longest match of each of the user's messages. A short task may be a phrase of a longer one."""
        said = (words_of(each["content"]) for each in chat if each["role"] == "user")
        whole = [word for each in chat for word in words_of(each["content"])]
        return {key for words in said for key in self._longest(words, _spaced(whole))}

    def _longest(self, words: Sequence[str], whole_chat: str) -> set[str]:
        found = []
        for at in range(len(words)):
            for start in {tuple(words[at : at + count]) for count in range(1, _START + 1)}:
                for length in self._lengths.get(start, ()):
                    entries = self._entries.get(hash(tuple(words[at : at + length])), ())
                    found += [each for each in entries if all(part in whole_chat for part in each.other_parts)]
        most = max((each.words for each in found), default=0)
        return {each.key for each in found if each.words == most}


def _spaced(words: Sequence[str]) -> str:
    return f" {' '.join(words)} "
