"""Agents as people write them. None knows of Reward Lab."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from openai import AsyncOpenAI, OpenAI

WORD = {"type": "object", "properties": {"word": {"enum": ["peak", "flat"]}}, "required": ["word"]}
TOOLS = [{"type": "function", "function": {"name": "label_of", "description": "Find it.", "parameters": WORD}}]


def ask(text, client=None, **settings):
    messages = [{"role": "user", "content": text}]
    return (client or OpenAI()).chat.completions.create(
        model="gpt-4o", messages=messages, **{"max_tokens": 3} | settings
    )


def loop(prompt):
    """Looks a word up, tells the model what it found, and returns that."""
    messages = [{"role": "system", "content": "Look it up."}, {"role": "user", "content": prompt}]
    client = OpenAI()
    first = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS, tool_choice="required")
    (call,) = first.choices[0].message.tool_calls
    label = "ab"[json.loads(call.function.arguments)["word"] == "peak"]
    messages += [first.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": label}]
    client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=1)
    return label


async def scored(prompt, answer):
    client = AsyncOpenAI(base_url="https://api.openai.com/v1", api_key="sk-real")
    request = {"model": "o3", "messages": [{"role": "user", "content": prompt}], "max_tokens": 3}
    stream, _ = await asyncio.gather(
        *(client.chat.completions.create(**request, stream=each) for each in (True, False))
    )
    return 0.5 * ("".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == answer)


def threaded(prompt):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask, prompt).result().choices[0].message.content


def judged(prompt):
    reply = ask(prompt).choices[0].message.content
    return float(ask(reply, OpenAI(base_url=os.environ["JUDGE_URL"])).choices[0].message.content)


def moody(prompt):
    reply = ask(prompt).choices[0].message.content
    match reply:
        case "raise":
            raise KeyError(reply)
        case "sleep":
            time.sleep(1000)
        case "crash":
            os._exit(1)
    while reply == "spin":
        pass
    while reply == "chatter":
        ask(prompt)
    return reply


def silent(prompt):
    return "a"


async def with_the_sdk(prompt):
    from agents import Agent, ModelSettings, Runner, function_tool

    @function_tool
    def label_of(is_peak: bool) -> str:
        """Find the label."""
        return "ab"[is_peak]

    settings = ModelSettings(tool_choice="required")
    agent = Agent("Desk", instructions="Look it up.", tools=[label_of], model_settings=settings)
    return await Runner.run(agent, prompt)
