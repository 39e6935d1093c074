"""Tokens a second through `rewardlab serve` and OpenAI's client, beside the sampler's own on the same prompts.

Usage: python -m benchmarks.serving RUN [--clients N] [--tokens N] [--rounds N] [--repeats N]
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import openai

from rewardlab.chat.calls import CallObservation, ChatCall
from rewardlab.cli.terminal import print_table
from rewardlab.envs.contract import Message
from rewardlab.processes import free_port, module_command, own_process
from rewardlab.rollout.policy import Turn
from rewardlab.serving.answering import RunModel
from rewardlab.store.folder import find_run
from rewardlab.workers.display import Display
from rewardlab.workers.using import load_model, trusted_prompting

Prompts = list[list[list[Message]]]  # by client, then in turn


def prompts_for(repeat: int, clients: int, rounds: int) -> Prompts:
    """No two are the same, so that neither side gains from a cache."""
    story = "Story {}: tell a long story about a lighthouse keeper."
    numbers = iter(range(repeat * clients * rounds, (repeat + 1) * clients * rounds))
    return [[[{"role": "user", "content": story.format(next(numbers))}] for _ in range(rounds)] for _ in range(clients)]


def by_the_sampler(model: RunModel, prompts: Prompts, tokens: int) -> int:
    """As many replies are under way as there are clients."""
    stream, left, written = model.policy.at_temperature(1).stream(), [list(each) for each in prompts], 0

    def ask(client: int) -> None:
        call, spec = model.prompting.as_trained(ChatCall(left[client].pop(0), is_free=True, max_tokens=tokens))
        stream.ask(Turn(spec, "turns", client, 0, [CallObservation("", call=call)], [], random.Random(f"{client}/0")))

    waiting = sum(map(len, prompts))
    for client in range(len(prompts)):
        ask(client)
    while waiting:
        for client, reply in stream.advance():
            waiting, written = waiting - 1, written + len(reply.sample.reply)
            if left[client]:
                ask(client)
    return written


def by_the_server(client: openai.OpenAI, prompts: Prompts, tokens: int, *, streamed: bool) -> int:
    def one_client(number: int) -> int:
        settings = {"max_tokens": tokens, "temperature": 1, "seed": number, "response_format": {"type": "text"}}
        if streamed:
            settings |= {"stream": True, "stream_options": {"include_usage": True}}
        answers = (client.chat.completions.create(model="", messages=each, **settings) for each in prompts[number])
        return sum((list(each)[-1] if streamed else each).usage.completion_tokens for each in answers)

    with ThreadPoolExecutor(len(prompts)) as clients:
        return sum(clients.map(one_client, range(len(prompts))))


@contextlib.contextmanager
def served(run: str) -> Iterator[openai.OpenAI]:
    command = module_command("rewardlab", "serve", run, "--port", str(port := free_port()))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not any(line.startswith("Serving") for line in server.stderr or ()):
                raise SystemExit(f"Cannot serve {run}.")
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    for name, default in {"clients": 16, "tokens": 64, "rounds": 2, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    speeds: dict[str, list[float]] = {"The sampler": [], "The server": [], "The server, streaming": []}
    with own_process(), served(given.run) as client:
        model = load_model(trusted_prompting(find_run(given.run), {}, plays=False), "auto", Display(False))
        for repeat in range(given.repeats + 1):  # the first only warms both up
            for number, (name, found) in enumerate(speeds.items()):
                prompts = prompts_for(2 * repeat + (number == 2), given.clients, given.rounds if repeat else 1)
                began, tokens = time.perf_counter(), given.tokens if repeat else 8
                if number:
                    written = by_the_server(client, prompts, tokens, streamed=name.endswith("streaming"))
                else:
                    written = by_the_sampler(model, prompts, tokens)
                found += [written / (time.perf_counter() - began)] if repeat else []
    rows = [["", "Tokens a second", "Ratio", "In each repeat"]]
    for name, found in speeds.items():
        ratios = [own / samplers for own, samplers in zip(found, speeds["The sampler"], strict=True)]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        rows.append([name, f"{statistics.median(found):.0f}", f"{statistics.median(ratios):.2f}", each])
    print_table(rows)


if __name__ == "__main__":
    main()
