"""An OpenEnv environment under our contract."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from rewardlab.envs.adapters.openenv.actions import main_field, only
from rewardlab.envs.adapters.openenv.observations import as_text, observation_data, shortened, shown_fields
from rewardlab.envs.adapters.openenv.source import ActionRejected, Dropped, Outcome, Session, Source
from rewardlab.envs.adapters.options import Condition, OpenEnvOptions, listed, lookup
from rewardlab.envs.contract import Env, EnvSpec, Observation, Result, Schema, Transition
from rewardlab.episode import Action

NULL_REWARDS, CUT_OBSERVATIONS = "null_rewards", "cut_observations"  # counted among an episode's outcomes


@dataclass(frozen=True)
class Setup:
    source: Source
    options: OpenEnvOptions
    reset_arguments: dict[str, Any]
    success: Condition | None
    calls_tools: bool


class OpenEnvAdapter(Env):
    """A session lasts one episode, so none lies idle during an update."""

    def __init__(self, setup: Setup, spec: EnvSpec) -> None:
        self._setup, self.spec = setup, spec
        self._session: Session | None = None

    def reset(self, seed: int) -> Observation:
        self._seed, self._total = seed, 0.0
        self._counts: Counter[str] = Counter()
        self._played: list[Action] = []
        self._outcomes = [self._begin()]
        return self._observe()

    def step(self, action: Action) -> Transition:
        sent = {"type": "call_tool", **action} if self._setup.calls_tools else action
        try:
            outcome = self._send(sent)
        except ActionRejected:
            return Transition(self._observe(), violations=("action_rejected",))
        self._played.append(sent)
        self._outcomes.append(outcome)
        if outcome.reward is None:
            self._counts[NULL_REWARDS] += 1
        self._total += (reward := float(outcome.reward or 0))
        if outcome.done:
            return Transition(self._observe(), grade={"reward": reward}, done=True)
        return Transition(self._observe(), shaping={"reward": reward})

    def result(self) -> Result:
        last, success = self._outcomes[-1], self._setup.success
        facts = {**observation_data(last.observation), "reward": round(self._total, 10), "done": last.done}
        return Result(success.holds(facts) if success else None, outcomes=dict(self._counts))

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()

    def _begin(self) -> Outcome:
        self.close()
        self._session, first = self._setup.source.begin({"seed": self._seed, **self._setup.reset_arguments})
        return first

    def _send(self, action: Action) -> Outcome:
        """After a dropped connection the episode is played again up to here. It goes on only if all was the same."""
        assert self._session
        try:
            return self._session.step(action)
        except Dropped:
            if not self.spec.seeded:
                raise
            again = [self._begin()]
            again += map(self._session.step, self._played)
            if list(map(self._gist, again)) != list(map(self._gist, self._outcomes)):
                raise
            return self._session.step(action)

    def _gist(self, outcome: Outcome) -> Any:
        return self._shown(outcome), outcome.reward, outcome.done

    def _shown(self, outcome: Outcome) -> dict[str, Any]:
        return shown_fields(observation_data(outcome.observation), listed(self._setup.options.fields or ""))

    def _observe(self) -> Observation:
        options, shown = self._setup.options, self._shown(self._outcomes[-1])
        whole = as_text(shown, named=len(listed(options.fields or "")) != 1) or "Your turn."
        if (text := shortened(whole, options.max_characters)) != whole:
            self._counts[CUT_OBSERVATIONS] += 1
            shown = {"text": text}
        return Observation(text, shown, self._menu(lookup(self._outcomes[-1].observation, options.menu)))

    def _menu(self, offered: Any) -> Schema | None:
        if isinstance(offered, dict) and {"anyOf", "properties"} & offered.keys():
            return offered
        name = main_field(self.spec.action_schema)
        if name and isinstance(offered, list) and offered:
            kind = {"integer": int, "string": str}.get(self.spec.action_schema["properties"][name].get("type"))
            if all(type(value) is kind for value in offered):
                return only(name, {"enum": offered})
        return None
