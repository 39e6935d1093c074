"""From an episode that someone else played to the samples in which the model would have played it."""

from typing import Any

from rewardlab.rollout.policies.model import ModelPolicy
from rewardlab.rollout.policy import Turn
from rewardlab.rollout.record import Rollout
from rewardlab.sampling.sample import Draft, Sample


def demonstration(policy: ModelPolicy, turn: Turn, answer: Any) -> Sample | None:
    """None if the model's grammar does not allow `answer`, or it is too long."""
    request = policy.request(turn, policy.chat.prompt(turn.messages(list_actions=False)))
    if request.constraint:
        tokens = request.constraint.encode(answer)
    else:
        tokens = policy.chat.reply_tokens(answer[turn.spec.text_field]) if policy.chat.stop_tokens else None
    if tokens is None or len(tokens) > request.max_tokens + 1:  # the end of the turn may be left out
        return None
    draft = Draft(request)
    while not draft.sample.stop:
        written = len(draft.sample.tokens) - draft.sample.prompt_length
        draft.choose(tokens[written], ends_turn=written == len(tokens) - 1)
    return draft.sample


def demonstrations(rollout: Rollout, policy: ModelPolicy) -> list[Sample]:
    """The episode as the model would have written it, without the turns that broke a rule."""
    sound = [step for step in rollout.steps if step.parsed_ok and not step.rule_violations]
    if policy.mode == "plan":
        samples = [demonstration(policy, rollout.turn("plan", after=0), [step.action for step in sound])]
    else:
        samples = [demonstration(policy, rollout.turn("turns", after=step.step), step.action) for step in sound]
    return [sample for sample in samples if sample and sample.choices]
