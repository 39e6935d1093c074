"""The chat messages with which a model is asked for an action or a plan."""

from collections.abc import Sequence

from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec, Observation
from rewardlab.envs.schema import sketch

Message = dict[str, str]


def chat_messages(
    spec: EnvSpec, observations: Sequence[Observation], completions: Sequence[str], mode: Mode, list_actions: bool
) -> list[Message]:
    """`list_actions` spells out the reply's format, which a model held to a grammar does not need."""
    system = spec.instructions
    list_actions &= mode == "plan" or spec.text_field is None
    if mode == "plan":
        system += f"\nReply with the whole plan: a JSON array of at most {spec.max_turns} actions."
    elif list_actions:
        system += "\nReply with one action, as a JSON object."
    if list_actions:
        system += f" The actions:\n{sketch(spec.action_schema)}\n{spec.action_guide}".rstrip()
    messages = [{"role": "system", "content": system}]
    if spec.needs_history:
        for observation, completion in zip(observations, completions, strict=False):
            messages.append({"role": "user", "content": observation.text})
            messages.append({"role": "assistant", "content": completion})
    return [*messages, {"role": "user", "content": observations[-1].text}]


def plain_prompt(messages: Sequence[Message]) -> str:
    """Messages as one text, for models and commands that have no chat template."""
    return "".join(f"{m['role'].capitalize()}:\n{m['content']}\n\n" for m in messages) + "Assistant:\n"
