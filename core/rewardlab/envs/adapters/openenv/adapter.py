"""An OpenEnv environment under our contract."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from rewardlab.chat.tool_actions import calls_of, error_text, tool_results
from rewardlab.envs.adapters.openenv import observations
from rewardlab.envs.adapters.openenv.actions import narrowed
from rewardlab.envs.adapters.openenv.source import (
    ActionRejected,
    Dropped,
    OpenEnvSource,
    Outcome,
    RejectedAndDropped,
    Session,
)
from rewardlab.envs.adapters.options import Condition, OpenEnvOptions, listed, lookup
from rewardlab.envs.contract import Env, EnvSpec, Observation, Result, Schema, Transition
from rewardlab.episode import Action
from rewardlab.seeds import place_among

NULL_REWARDS, CUT_OBSERVATIONS = "null_rewards", "cut_observations"  # counted among an episode's outcomes
_ALLOWED = ("legal", "valid", "available", "allowed", "possible", "admissible")
_MENUS = [*(f"{kind}_{noun}" for kind in _ALLOWED for noun in ("actions", "moves", "commands")), "action_mask"]


@dataclass(frozen=True)
class OpenEnvSetup:
    source: OpenEnvSource
    options: OpenEnvOptions
    reset_arguments: dict[str, Any]
    success: Condition | None = None
    cycle: int = 1  # the length of its task cycle: each reset gives the next task

    def begin(self, seed: int) -> tuple[Session, Outcome]:
        arguments = {"seed": seed, **self.reset_arguments}
        session, first = self.source.begin(arguments)
        try:
            skipped = place_among(seed, self.cycle)
            return session, session.reset(arguments, skipped) if skipped else first
        except BaseException:
            session.close()
            raise

    def shown(self, outcome: Outcome) -> dict[str, Any]:
        data = observations.observation_data(outcome.observation)
        return observations.shown_fields(data, listed(self.options.fields or ""))

    def menu(self, outcome: Outcome, schema: Schema) -> tuple[str | None, Schema | None]:
        """The field that lists this turn's actions, and their schema."""
        seen = outcome.observation
        places = {"": seen, "info.": seen.get("info"), "metadata.": seen.get("metadata")}
        usual = [at + name for at, each in places.items() if isinstance(each, dict) for name in _MENUS if name in each]
        for path in [self.options.menu] if self.options.menu else usual:
            if found := narrowed(schema, lookup(seen, path), is_mask=path.endswith("mask")):
                return path, found
        return None, None


class OpenEnvAdapter(Env):
    """Plays each episode in a session of its own, so that none lies idle during an update."""

    def __init__(self, setup: OpenEnvSetup, spec: EnvSpec) -> None:
        self._setup, self.spec = setup, spec
        self.session: Session | None = None

    def reset(self, seed: int) -> Observation:
        self._seed, self._total = seed, 0.0
        self._counts: Counter[str] = Counter()
        self._played: list[Action] = []
        self._told: dict[str, Any] = {}
        self.outcomes = [self._begin()]
        return self._observe()

    def step(self, action: Action) -> Transition:
        """Play an action. The fallback is no action at all, since any action could earn a reward."""
        if not action:
            return Transition(self._observe("Your reply held no valid action."), violations=("no_action",))
        calls = calls_of(action) if self.spec.adaptation.tools else []
        answers, rewards, over = [], [], False
        for sent in [{"type": "call_tool", **call} for call in calls] or [action]:
            try:
                outcome = self._play(sent)
            except ActionRejected as refusal:
                answers.append(error_text(f"The action was refused. {refusal}"))
                over = isinstance(refusal, RejectedAndDropped) and not self._restored()
            else:
                answers.append(
                    observations.tool_answer(self._setup.shown(outcome), outcome.observation) if calls else ""
                )
                rewards.append(float(outcome.reward or 0))
                over = outcome.done
            if over:
                break
        self._total += sum(rewards)
        seen = self._observe("" if calls or rewards else answers[0])
        if calls:
            said = zip((call["tool_name"] for call in calls), map(self._shortened, answers), strict=False)
            seen = tool_results(list(said), seen.data)
        terms = {"reward": sum(rewards)} if rewards else {}
        violations = ("action_rejected",) if len(answers) > len(rewards) else ()
        if over:
            return Transition(seen, grade=terms, done=over, violations=violations)
        return Transition(seen, shaping=terms, done=over, violations=violations)

    def result(self) -> Result:
        last, success = self.outcomes[-1], self._setup.success
        facts = {**observations.observation_data(last.observation), "reward": round(self._total, 10), "done": last.done}
        if success and success.path.startswith("state.") and lookup(facts, success.path) is None and self.session:
            facts["state"] = self.session.state()
        return Result(success.holds(facts) if success else None, outcomes=dict(self._counts))

    def close(self) -> None:
        session, self.session = self.session, None
        if session:
            session.close()

    def _begin(self) -> Outcome:
        self.close()
        self.session, first = self._setup.begin(self._seed)
        return first

    def _play(self, action: Action) -> Outcome:
        assert self.session
        try:
            outcome = self.session.step(action)
        except Dropped:
            if not self._restored():
                raise
            outcome = self.session.step(action)
        self._played.append(action)
        self.outcomes.append(outcome)
        if outcome.reward is None:
            self._counts[NULL_REWARDS] += 1
        return outcome

    def _restored(self) -> bool:
        """Replay the episode up to here in a new session, and say whether all came out the same."""
        if not self.spec.seeded:
            self.close()
            return False
        again = [self._begin()]
        assert self.session
        again += map(self.session.step, self._played)
        return list(map(self._gist, again)) == list(map(self._gist, self.outcomes))

    def _gist(self, outcome: Outcome) -> Any:
        return self._setup.shown(outcome), outcome.reward, outcome.done

    def _shortened(self, text: str) -> str:
        return observations.shortened(text, self._setup.options.max_characters)

    def _observe(self, note: str = "") -> Observation:
        options, last = self._setup.options, self.outcomes[-1]
        shown = self._setup.shown(last)
        before, self._told = self._told, observations.without_repeats(shown)
        told = observations.news(self._told, before) if options.history else self._told
        whole = observations.as_text(told, named=len(listed(options.fields or "")) != 1) or "Your turn."
        if (text := self._shortened(whole)) != whole:
            self._counts[CUT_OBSERVATIONS] += 1
        if text != whole or len(observations.as_text(shown, named=False)) > options.max_characters:
            shown = {"text": text}
        menu = None if self.spec.adaptation.tools else self._setup.menu(last, self.spec.action_schema)[1]
        return Observation(f"{note}\n{text}" if note else text, shown, menu)
