"""How models mark their reasoning, and a reply without it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Marks:
    opener: str
    closer: str
    after: str = ""  # between the closer and the answer


# The first whose closer and opener a chat template names is its own. The last serves all other models.
MARKS = (
    Marks("<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"),
    Marks("<|channel>thought", "<channel|>"),
    Marks("[THINK]", "[/THINK]"),
    Marks("<think>", "</think>", "\n\n"),
)

_TAGS = "think|thinking|thought|reasoning|analysis|scratchpad"
OPENERS = (*(f"<{tag}>" for tag in _TAGS.split("|")), *(marks.opener for marks in MARKS))
_OPENS = "|".join(map(re.escape, OPENERS))
_FINAL = r"<\|channel\|>final<\|message\|>"
_CLOSES = rf"</(?:{_TAGS})>|\[/THINK\]|<channel\|>|<\|end\|><\|start\|>assistant|{_FINAL}"
_MARK = re.compile(f"{_OPENS}|({_CLOSES})", re.IGNORECASE)


def strip_reasoning(text: str) -> str:
    """Remove reasoning blocks, also one that the prompt opened or that never closes."""
    kept: list[str] = []
    position, inside = 0, False
    for mark in _MARK.finditer(text):
        closes = bool(mark[1])
        if closes and not inside:
            kept.clear()
        elif not inside:
            kept.append(text[position : mark.start()])
        position, inside = mark.end(), not closes
    return "".join(kept) + ("" if inside else text[position:])
