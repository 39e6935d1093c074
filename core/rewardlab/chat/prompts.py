"""The chat messages with which a model is asked for an action or a plan."""

from collections.abc import Sequence

from rewardlab.chat.call_syntax import tagged_call
from rewardlab.chat.replies import is_free_text
from rewardlab.chat.schemas.sketch import sketch
from rewardlab.chat.tool_actions import call_message, offered, read_tool_action
from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec, Message, Observation
from rewardlab.files import compact_json


def chat_messages(
    spec: EnvSpec,
    observations: Sequence[Observation],
    completions: Sequence[str],
    mode: Mode,
    list_actions: bool,
    native_tools: bool = False,
) -> list[Message]:
    """Give the messages that ask for the next action or plan.

    `list_actions` spells out the reply's format, which a model under constrained decoding does not need.

    With `native_tools`, a chat template or an endpoint shows the tools, and has messages of its own for their calls.
    """
    guide = "" if native_tools else _reply_guide(spec, observations[-1], mode, list_actions)
    messages = _said(observations[0] if spec.needs_history else observations[-1], native_tools)
    if spec.needs_history:
        for turn, (completion, observation) in enumerate(zip(completions, observations[1:], strict=False)):
            reply, *answers = _exchange(spec, completion, observation, turn, native_tools)
            begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" and not turn else ""
            messages += [reply | {"content": begun + reply["content"]}, *answers]
    return _with_system(messages, spec.instructions, guide)


def as_prompted(spec: EnvSpec, chat: Sequence[Message], native_tools: bool) -> list[Message]:
    """Someone else's chat, with the system message and the form of tool calls that a model would meet here."""
    if native_tools or not spec.adaptation.tools:
        return _with_system(chat, *([] if chat[0]["role"] == "system" else [spec.instructions]))
    messages = []
    for message in chat:
        if message["role"] == "tool":
            messages += _said(Observation("", messages=[{"name": "The tool", **message}]), native_tools=False)
        elif message["role"] == "assistant":
            final = {"name": spec.adaptation.reply_tool, "arguments": {"text": message["content"]}}
            call = message["tool_calls"][0]["function"] if "tool_calls" in message else final
            action = {"tool_name": call["name"], "arguments": call["arguments"]}
            messages.append({"role": "assistant", "content": compact_json(action)})
        else:
            messages.append(message)
    return _with_system(messages, spec.instructions, _reply_guide(spec, Observation(""), "turns", list_actions=False))


def call_messages(
    spec: EnvSpec, chat: Sequence[Message], mode: Mode, list_actions: bool, native_tools: bool
) -> list[Message]:
    """Give the messages of a request to the API, with the run's instructions."""
    if spec.adaptation.tools and not native_tools:
        return as_prompted(spec, chat, native_tools)
    guide = "" if native_tools else _reply_guide(spec, Observation(""), mode, list_actions)
    return _with_system(chat, spec.instructions, guide)


def _with_system(messages: Sequence[Message], *additions: str) -> list[Message]:
    has_own = messages[0]["role"] == "system"
    system = "\n".join(filter(None, [messages[0]["content"] if has_own else "", *additions]))
    return [{"role": "system", "content": system}, *messages[has_own:]] if system else list(messages)


def _reply_guide(spec: EnvSpec, observation: Observation, mode: Mode, list_actions: bool) -> str:
    asked = "Reply with one action, as a JSON object."
    if mode == "plan":
        asked = f"Reply with the whole plan: a JSON array of at most {spec.max_turns} actions."
    if tools := offered(spec.adaptation):
        calls = zip(tools, sketch(spec.action_schema).splitlines(), strict=True)
        return "\n".join([f"{asked} The tools:", *(f"{tool.description} {call}" for tool, call in calls)])
    if not list_actions or (mode == "turns" and is_free_text(spec, observation)):
        return asked if mode == "plan" else ""
    return f"{asked} The actions:\n{sketch(spec.action_schema)}\n{spec.action_guide}".rstrip()


def _said(observation: Observation, native_tools: bool) -> list[Message]:
    if not observation.messages:
        return [{"role": "user", "content": observation.text}]
    if observation.messages[0]["role"] == "tool" and not native_tools:
        results = (f"{message['name']} returned: {message['content']}" for message in observation.messages)
        return [{"role": "user", "content": "\n".join(results)}]
    return [dict(message) for message in observation.messages]


def _exchange(spec: EnvSpec, completion: str, observation: Observation, turn: int, native_tools: bool) -> list[Message]:
    answers = _said(observation, native_tools)
    if answers[0]["role"] != "tool":
        return [{"role": "assistant", "content": completion}, *answers]
    asked = call_message(read_tool_action(spec.adaptation, completion) or {})
    for number, (call, answer) in enumerate(zip(asked["tool_calls"], answers, strict=False)):
        call["id"] = answer["tool_call_id"] = f"c{turn:04}{number:04}"  # Mistral wants nine letters and digits
    return [asked, *answers]


def plain_prompt(messages: Sequence[Message]) -> str:
    """Messages as one text, for models and commands that have no chat template."""
    turns = (f"{each['role'].capitalize()}:\n{each['content']}{_calls(each)}\n\n" for each in messages)
    is_begun = bool(messages) and messages[-1]["role"] == "assistant"
    return "".join(turns).removesuffix("\n\n") if is_begun else "".join(turns) + "Assistant:\n"


def _calls(message: Message) -> str:
    return "".join(tagged_call(**call["function"]) for call in message.get("tool_calls") or ())


def with_calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """Write each message's calls into its text, since a template that knows no tools would leave them out."""
    return [
        {"role": each["role"], "content": each["content"] + _calls(each)} if "tool_calls" in each else each
        for each in messages
    ]


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Make user and assistant alternate: every other role becomes the user, and neighbours of one role join."""
    joined: list[Message] = [] if messages[0]["role"] != "assistant" else [{"role": "user", "content": ""}]
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        content = message["content"] + _calls(message)
        if joined and joined[-1]["role"] == role:
            joined[-1]["content"] += f"\n\n{content}"
        else:
            joined.append({"role": role, "content": content})
    return joined
