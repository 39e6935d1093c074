"""A small agent with one tool. Nothing in it knows of Reward Lab. docs/agents.md trains it."""

import json
import zlib

from openai import OpenAI

MODEL = "gpt-4o-mini"
SCANS = {  # by status: what the carrier's tracking says
    "packed": "boxed in our warehouse, waiting for pickup",
    "shipped": "on the truck, moving on time",
    "delayed": "held up by a storm, running late",
    "delivered": "signed for at the customer's door",
    "cancelled": "called off, money refunded",
}
SYSTEM = "You work at a shop's help desk. Track the order, and then give its status."
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "track", "description": "Track an order.", "parameters": ORDER}}]
STATUS = {"type": "object", "properties": {"status": {"enum": list(SCANS)}}, "required": ["status"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "status", "schema": STATUS}}


def track(order: int) -> str:
    """Stands for the carrier's tracking service."""
    return list(SCANS.values())[zlib.crc32(str(order).encode()) % len(SCANS)]


def help_desk(question: str) -> str:
    client = OpenAI()
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    lookup = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS, tool_choice="required")
    messages.append(lookup.choices[0].message.model_dump(exclude_none=True))
    for call in lookup.choices[0].message.tool_calls or ():
        scan = track(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"Last scan: {scan}."})
    answer = client.chat.completions.create(model=MODEL, messages=messages, response_format=FORMAT)
    return json.loads(answer.choices[0].message.content)["status"]
