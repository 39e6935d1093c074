"""Text that is already in some model's chat template, back as messages. Otherwise it would be wrapped twice."""

import re
from typing import NamedTuple

from rewardlab.chat.messages import ROLES
from rewardlab.envs.contract import Message

_ROLE = r"(system|developer|user|assistant|model|tool|ipython)"
_HEADER = re.compile(
    rf"(?i)(?:<\|im_start\|>|<\|start\|>|<start_of_turn>|<\|turn>){_ROLE}(?:\n|<\|message\|>|<\|im_sep\|>|\Z)"
    rf"|<\|start_(?:header_id|of_role)\|>{_ROLE}<\|end_(?:header_id|of_role)\|>\n*"
    rf"|<[|｜]{_ROLE}[|｜]>\n?"
)
_END = re.compile(
    r"(?:<\|(?:im_end|end|eot_id|eom_id|endoftext|end_of_text|return)\|>|<end_of_turn>|<turn\|>|</s>|<｜end▁of▁sentence｜>)"
)
_START = re.compile(
    r"\s*(?:<s>|<bos>|<\|begin_of_text\|>|<\|startoftext\|>|<｜begin▁of▁sentence｜>|\[gMASK\]<sop>)*\s*"
)
_LOOKS_TEMPLATED = re.compile(r"(?s)<[|｜][\w▁]+[|｜]>.*<[|｜][\w▁]+[|｜]>")
_LLAMA_SYSTEM = re.compile(r"(?s)\[INST\]\s*<<SYS>>\s*(.*?)\s*<</SYS>>\s*")


class Untemplated(NamedTuple):
    messages: list[Message]
    begun: str  # of the reply


def untemplated(text: str) -> Untemplated | None:
    """Split templated text into messages. None if it is in no template; a ValueError if in an unknown one."""
    if not text.lstrip().startswith(("<", "[")):
        return None
    start = _START.match(text)
    body = text[start.end() if start else 0 :]
    if "｜" in text[: len(text) - len(body)] and not _HEADER.match(body):  # DeepSeek's system message has no header
        body = f"<|system|>{body}"
    if body.startswith("[INST]") and "[/INST]" in body:
        body = _LLAMA_SYSTEM.sub(r"<|system|>\1[INST]", body).replace("<s>", "")
        body = re.sub(r" ?\[/INST\] ?", "<|assistant|>", re.sub(r"\[INST\] ?", "<|user|>", body))
    if not _HEADER.match(body):
        if _LOOKS_TEMPLATED.match(body):
            raise ValueError("its prompt is in a chat template that is not known. Give it as text, or as messages")
        return None
    headers, messages, begun = list(_HEADER.finditer(body)), [], ""
    for header, following in zip(headers, [*headers[1:], None], strict=True):
        named = header[header.lastindex or 0].lower()
        content, *ends = _END.split(body[header.end() : following.start() if following else None], maxsplit=1)
        if (role := ROLES.get(named, named)) == "assistant" and not (ends or following):
            begun = content
        else:
            messages.append({"role": role, "content": content if ends else content.rstrip()})
    return Untemplated(messages, begun if begun.strip() else "")
