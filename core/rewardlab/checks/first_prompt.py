"""What a model meets on its first try: the prompt, and whether its own play ever earns different rewards."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from rewardlab import seeds
from rewardlab.chat.prompts import plain_prompt
from rewardlab.checks.probes import Finding
from rewardlab.config import Settings
from rewardlab.envs.contract import AT_THE_START
from rewardlab.envs.registry import EnvFactory
from rewardlab.errors import RewardLabError
from rewardlab.labels import option
from rewardlab.model.devices import default_model
from rewardlab.model.source import find_model
from rewardlab.rollout.loop import play
from rewardlab.rollout.policies.choice import model_policy
from rewardlab.rollout.policy import Policy, Turn

GROUP_SIZE, MOST_GROUPS, BUDGET_S = 8, 16, 30.0
_ASKS = re.compile(
    r"(?i)[?？]|=\s*$|\b(answer|reply|respond|solve|find|guess|choose|pick|select|write|say|tell|give|name|list|call|"
    r"compute|calculate|evaluate|simplify|prove|count|add|sort|reverse|classify|label|translate|summari[sz]e|explain|"
    r"describe|complete|convert|extract|fix|make|build|reach|go|move|get|put|take|open|order|win|beat|avoid|repeat|"
    r"use|play|decide|determine|predict|maximi[sz]e|minimi[sz]e|goal|task|mission|objective|must|should)\b"
)


@dataclass
class FirstTry:
    prompt: str
    model: str | None = None  # in whose chat template the prompt stands
    findings: list[Finding] = field(default_factory=list)


def first_try(make_env: EnvFactory, turn: Turn, model: str | None, thinking: int | None) -> FirstTry:
    """Give the first prompt, and try `model` on it. An empty one is the default, which need not be within reach."""
    found = FirstTry(plain_prompt(turn.messages(list_actions=False)), None, list(_goal_findings(turn)))
    if model is None:
        return found
    try:
        source = find_model(model or default_model())
    except RewardLabError as error:
        if model:
            raise
        found.findings.append(Finding("model", f"No model was tried. {error}", "info"))
        return found
    policy = model_policy(source, Settings(thinking=thinking))
    try:
        found.prompt, found.model = policy.prompt(turn, thinking=bool(policy.thinking)).text, source.name
        found.findings += _signal_findings(make_env, policy, source.name)
    except RewardLabError as error:
        found.findings.append(Finding("model", str(error)))
    return found


def _goal_findings(turn: Turn) -> Iterator[Finding]:
    """Warn of a prompt with no goal. An author's own sentence is taken for one; elsewhere only English is judged."""
    spec = turn.spec
    told = spec.instructions.partition("\n")[2] if spec.adaptation.has_stock_instructions else spec.instructions
    text = f"{told}\n{turn.observations[0].text}"
    is_authored = not spec.adaptation.has_stock_instructions and len(told.split()) > 2
    if not (is_authored or _ASKS.search(text) or re.search(r"[^\W\x00-\x7f]{2}", text)):
        fix = f"Say what to do in the spec's instructions, or with {option('instructions=TEXT')}."
        yield Finding(
            "goal", f"The prompt states no goal, so the model can only guess what is wanted. {fix}", "warning"
        )


def _signal_findings(make_env: EnvFactory, policy: Policy, name: str) -> Iterator[Finding]:
    deadline, episodes = time.monotonic() + BUDGET_S, []
    for seed in seeds.grpo_seeds(0)[:MOST_GROUPS]:
        tries = [seed] * GROUP_SIZE
        played = play(make_env, policy, tries, draws=range(GROUP_SIZE), group_size=GROUP_SIZE, progress=AT_THE_START)
        group = [each.episode for each in played]
        episodes += group
        differs = len({each.total_reward for each in group if each.is_scored}) > 1
        if differs or time.monotonic() > deadline:
            break
    if 2 * len(lost := [each.error for each in episodes if each.error]) > len(episodes):
        yield Finding("errors", f"{len(lost)} of {name}'s {len(episodes)} episodes broke, first with: {lost[0]}.")
    elif not differs:
        truncated = sum(step.cut for each in episodes for step in each.steps)
        longer = ""
        if 2 * truncated > len(episodes):
            longer = f" {truncated} replies were truncated; {option('max_tokens=N')} allows longer ones."
        message = (
            f"In {len(episodes)} episodes the untrained {name} never earned a reward that differs from its other tries "
            "at the same task, and GRPO learns only from differences. Pay for partial answers, add easier tasks, "
            f"warm start from demonstrations, or take a stronger model.{longer}"
        )
        yield Finding("signal", message, "warning")
