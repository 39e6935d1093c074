"""Examples in the prompt, in place of training."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from rewardlab.algorithms.demonstrations import Example, expert_examples
from rewardlab.chat.tool_actions import call_message, plain_reply
from rewardlab.envs.contract import Message
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.errors import RewardLabError
from rewardlab.files import compact_json
from rewardlab.rollout.policies.model import ModelPolicy

USUAL_EXAMPLES, MOST_EXAMPLES = 8, 24  # more than usual only to show each listed answer once
MOST_TOKENS = 1500
LOOKED_AT = 200  # tasks, to find an example of each listed answer


def _as_messages(examples: Sequence[Example], policy: ModelPolicy) -> list[Message]:
    """Where a prompt holds the earlier turns, the last turn is the whole episode."""
    messages = []
    for turn, answer in examples[-1:] if examples and examples[0][0].spec.needs_history else examples:
        native = policy.calls_natively(turn)
        asked = [each for each in turn.messages(list_actions=False, native_tools=native) if each["role"] != "system"]
        begun = asked.pop()["content"] if asked[-1]["role"] == "assistant" else ""
        if turn.in_free_text:
            text = answer[turn.spec.text_field]
        else:
            text = plain_reply(turn.spec.adaptation, answer) if native else compact_json(answer)
        messages += [*asked, call_message(answer) if text is None else {"role": "assistant", "content": begun + text}]
    return messages


def few_shot_policy(policy: ModelPolicy, make_env: EnvFactory, seeds: Sequence[int]) -> ModelPolicy:
    """The examples are the first of `seeds`, with each answer once before any comes again."""
    listed = spec_of(make_env).adaptation.replies
    count = min(max(len(listed), USUAL_EXAMPLES), MOST_EXAMPLES)
    by_answer = defaultdict(list)
    for examples in expert_examples(make_env, seeds[: LOOKED_AT if listed else count], policy.mode):
        by_answer[repr([answer for _, answer in examples])].append(examples)
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_answer.values())))
    shown: list[Message] = []
    room = min(MOST_TOKENS, policy.chat.context_length // 2)
    for examples in itertools.islice(in_turn, count):
        messages = _as_messages(examples, policy)
        room -= sum(len(policy.chat.tokens(each["content"])) for each in messages)
        if shown and room < 0:
            break
        shown += messages
    if not shown:
        raise RewardLabError("No training task has an answer to show.")
    return policy.with_examples(shown)
