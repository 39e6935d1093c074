"""A small agent with one tool, and its reward. Nothing in it knows of Reward Lab. docs/agents.md trains it."""

import json
import zlib

from openai import OpenAI

MODEL = "gpt-4o-mini"
STATUSES = ("packed", "shipped", "delayed", "delivered", "cancelled")
SYSTEM = "You work at a shop's help desk. Look the order up, and then tell the customer its status."
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": "order_status", "description": "Look an order up.", "parameters": ORDER}}
]


def order_status(order: int) -> str:
    """Stands for the shop's database."""
    return STATUSES[zlib.crc32(str(order).encode()) % len(STATUSES)]


def help_desk(question: str) -> str:
    client = OpenAI()
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    lookup = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS, tool_choice="required")
    messages.append(lookup.choices[0].message.model_dump(exclude_none=True))
    for call in lookup.choices[0].message.tool_calls or ():
        order = json.loads(call.function.arguments)["order"]
        found = f"Order {order} is {order_status(order)}."
        messages.append({"role": "tool", "tool_call_id": call.id, "content": found})
    return client.chat.completions.create(model=MODEL, messages=messages, max_tokens=16).choices[0].message.content


def tells_status(reply: str, status: str) -> float:
    """The reply must name the order's status, and no other."""
    return float([each for each in STATUSES if each in reply.lower()] == [status])
