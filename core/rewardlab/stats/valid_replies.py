"""Whether a reply that was written without the constraint would have kept to it."""

import json
from collections.abc import Iterable

from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.chat.schemas.fitting import Validator
from rewardlab.envs.contract import EnvSpec, Schema
from rewardlab.episode import Step


def text_constraint(spec: EnvSpec) -> Schema | None:
    """Give what free text is constrained to: a list of answers, or a schema. Any text parses, so that says nothing."""
    return {"answers": list(spec.adaptation.replies)} if spec.adaptation.replies else spec.adaptation.reply_schema


def _keeps_to(text: str, constraint: Schema) -> bool:
    if constraint.keys() == {"answers"}:
        return text in constraint["answers"]
    try:
        return bool(Validator(constraint).is_valid(json.loads(text)))
    except (ValueError, RecursionError):
        return False


def count_valid(steps: Iterable[Step], constraint: Schema | None) -> int:
    """Count the valid replies. The turns before an episode's last are calls to tools, which only have to parse."""
    parsed = (step for step in steps if step.parsed_ok)
    return sum(
        not (constraint and step.done) or _keeps_to(strip_reasoning(step.completion).strip(), constraint)
        for step in parsed
    )
