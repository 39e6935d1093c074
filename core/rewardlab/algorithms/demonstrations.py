"""From what someone else played or wrote to the samples in which the model would have done so.

None holds reasoning that the demonstration lacks, so their prompts do not ask for any.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rewardlab.chat.prompts import as_prompted
from rewardlab.chat.tool_actions import call_message, plain_reply
from rewardlab.config import Mode
from rewardlab.envs.contract import EnvSpec, Message
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.envs.tasks.env import give_answer
from rewardlab.envs.tasks.factory import TaskFactory
from rewardlab.episode import Step
from rewardlab.files import as_json
from rewardlab.rewards.equality import data_in
from rewardlab.rollout.held_out import begun
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.rollout.policies.scripted import expert_policy
from rewardlab.rollout.policy import Turn
from rewardlab.rollout.record import Rollout
from rewardlab.sampling.sample import Choice, Draft, Sample

Example = tuple[Turn, Any]  # with its action, or its plan


def demonstration(policy: ModelPolicy, turn: Turn, answer: Any) -> Sample | None:
    """None if the model's grammar does not allow `answer`, or it is too long."""
    request = policy.request(turn, policy.prompt(turn, thinking=False))
    text = answer[turn.spec.text_field] if turn.in_free_text else None
    if request.constraint and text is not None and turn.spec.adaptation.reply_schema:
        tokens = request.constraint.encode(data_in(text))
    elif request.constraint:
        tokens = request.constraint.encode(answer if text is None else text)
    elif not policy.chat.stop_tokens:
        return None
    elif text is not None or (text := plain_reply(turn.spec.adaptation, answer)) is not None:
        tokens = policy.chat.reply_tokens(text)
    else:
        tokens = policy.chat.call_tokens(call_message(answer), turn.tools)
    if tokens is None or len(tokens) > request.max_tokens + 1:  # the end of the turn may be left out
        return None
    draft = Draft(request)
    while not draft.sample.stop:
        written = len(draft.sample.tokens) - draft.sample.prompt_length
        draft.choose(tokens[written], ends_turn=written == len(tokens) - 1)
    return draft.sample


def _state(rollout: Rollout, step: Step) -> tuple[str, Any]:
    """With its data, which may show a change that the text does not."""
    observation = rollout.observations[step.step]
    return observation.text, as_json(observation.data)


def _without_detours(rollout: Rollout) -> list[Step]:
    """Where an observation says all, the turns between two visits to it were of no use, unless they paid."""
    kept: list[Step] = []
    states = [_state(rollout, step) for step in rollout.steps]
    for step in rollout.steps:
        seen = [states[each.step] for each in kept]
        if (here := states[step.step]) in seen and sum(each.reward for each in kept[seen.index(here) :]) <= 0:
            del kept[seen.index(here) :]
        kept.append(step)
    return kept


def useful_steps(rollout: Rollout) -> list[Step]:
    """Without the turns that broke a rule or led nowhere."""
    steps = rollout.steps if rollout.env.spec.needs_history else _without_detours(rollout)
    return [step for step in steps if step.parsed_ok and not step.rule_violations]


def _examples(rollout: Rollout, mode: Mode) -> list[Example]:
    sound = useful_steps(rollout)
    if mode == "plan":
        return [(rollout.turn("plan", after=0), [step.action for step in sound])]
    return [(rollout.turn("turns", after=step.step), step.action) for step in sound]


def _samples(examples: Iterable[Example], policy: ModelPolicy) -> list[Sample]:
    policy = policy.decoding(constrained=True)  # whose grammar spells an action
    samples = (demonstration(policy, turn, answer) for turn, answer in examples)
    return [sample for sample in samples if sample and sample.choices]


def demonstrations(rollout: Rollout, policy: ModelPolicy) -> list[Sample]:
    """The episode's useful turns as the model would have written them."""
    return _samples(_examples(rollout, policy.mode), policy)


def expert_examples(make_env: EnvFactory, seeds: Sequence[int], mode: Mode) -> Iterator[list[Example]]:
    """Give the turns of each episode that the expert does not fail. A file's answers need no grading."""
    if not isinstance(make_env, TaskFactory):
        played = play(make_env, expert_policy(spec_of(make_env)), seeds)
        yield from (_examples(each, mode) for each in played if not each.error and each.episode.success is not False)
        return
    for rollout in (begun(make_env, seed) for seed in seeds):
        if rollout.observations and (answer := give_answer(rollout.observations)):
            yield [(rollout.turn(mode), [answer] if mode == "plan" else answer)]


def expert_demonstrations(make_env: EnvFactory, seeds: Sequence[int], policy: ModelPolicy) -> list[Sample]:
    return _samples(itertools.chain.from_iterable(expert_examples(make_env, seeds, policy.mode)), policy)


def chat_demonstrations(chat: Sequence[Message], spec: EnvSpec, policy: ModelPolicy) -> list[Sample]:
    """Each of the assistant's messages, word for word. The chat begins as the model's own prompts would."""
    native = bool(spec.adaptation.tools) and policy.chat.calls_tools
    tools, samples = spec.adaptation.tools if native else (), []
    messages = as_prompted(spec, chat, native)
    for at, message in enumerate(messages):
        if at and message["role"] == "assistant":
            reasons = policy.chat.closes_reasoning(policy.chat.tokens(message["content"]))
            prompt = policy.chat.prompt(messages[:at], tools, thinking=reasons)
            text = message["content"]
            if prompt.reasoning and not prompt.reasoning[0]:  # the prompt has opened it
                text = text.removeprefix("<think>").lstrip("\n")
            reply = (
                policy.chat.call_tokens(message, tools) if "tool_calls" in message else policy.chat.reply_tokens(text)
            )
            tokens = [*prompt.tokens, *reply][: policy.chat.context_length]
            choices = [Choice(index, None) for index in range(len(prompt.tokens), len(tokens))]
            samples.append(Sample(tokens, len(prompt.tokens), choices, "end"))
    return [sample for sample in samples if sample.choices]
