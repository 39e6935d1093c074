"""What an environment must offer to be played, trained on and verified."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from rewardlab.episode import Action, Outcomes

Schema = dict[str, Any]
Figure = dict[str, Any]
Message = dict[str, Any]  # `role` and `content`, as chat templates take them


@dataclass(frozen=True)
class Observation:
    """What the agent sees before a turn. Nothing here may give away the answer."""

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    # A narrower schema for this turn. Constrained decoding and random play keep to it.
    menu: Schema | None = None
    # What joins the chat, if that is not one user message holding `text`: a whole prompt, or tools' results.
    messages: Sequence[Message] = ()


@dataclass(frozen=True)
class Transition:
    """What one action did. The turn's reward is the sum of all named terms."""

    observation: Observation
    shaping: dict[str, float] = field(default_factory=dict)
    grade: dict[str, float] = field(default_factory=dict)  # the final grade, on the last turn alone
    done: bool = False
    violations: tuple[str, ...] = ()

    @property
    def terms(self) -> dict[str, float]:
        return {name: self.shaping.get(name, 0) + self.grade.get(name, 0) for name in {**self.shaping, **self.grade}}

    @property
    def reward(self) -> float:
        return sum(self.terms.values())


@dataclass(frozen=True)
class Result:
    """How an episode stands. It reaches the record and never a prompt."""

    success: bool | None = None  # None: this environment has no notion of success
    outcomes: Outcomes = field(default_factory=dict)  # an outcome that does not apply is None
    truth: dict[str, Any] | None = None
    scenario: str | None = None
    difficulty: str | None = None
    tally: float | None = None  # the environment's own sum of rewards, if it keeps one
    # Equal for episodes on the same task, which count once in a verdict. Default: the truth and first observation.
    task: str | int | None = None
    unscored: bool = False  # no reward applied, so the episode gets no advantage and is in no mean


@dataclass(frozen=True)
class TraceNames:
    """What the plan commands show of an environment, and under which names."""

    # Label in the printed line -> field of the observation's data, copied into each trace step.
    step_fields: Mapping[str, str] = field(default_factory=dict)
    # Yes-or-no fields of the observation's data that describe the last action.
    action_flags: tuple[str, ...] = ()
    # Yes-or-no outcome -> stem of its `_episode_count` and `_rate` in a summary.
    counted: Mapping[str, str] = field(default_factory=dict)
    # Outcomes whose mean is in a summary.
    averaged: tuple[str, ...] = ()
    # Outcome -> stem of `reward_<stem>_correlation`.
    correlated: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class Trial:
    """What a reward gave one reply, before any training."""

    reward: str
    task: str  # its place, such as "line 3"
    kind: Literal["own answer", "another answer", "no answer"]
    reply: str
    score: float | None
    error: str | None = None


@dataclass(frozen=True)
class Adaptation:
    """What an adapter has found out about someone else's task. An `Env` of your own needs none of it."""

    tools: tuple[Tool, ...] = ()  # an action is then a call to one of them
    reply_tool: str | None = None  # where a plain reply ends the episode, it is recorded as a call to this name
    replies: tuple[str, ...] = ()  # the few texts to which a local model's free text is constrained
    reply_schema: Schema | None = None  # or the JSON to which it is
    trials: tuple[Trial, ...] = ()
    costly_rewards: tuple[str, ...] = ()  # each call may take time or money
    ranking_rewards: tuple[str, ...] = ()  # they compare the replies of a group, so evaluations leave them out
    is_noisy: bool = False  # a seed fixes the task, but a reply that is scored again may earn something else
    is_agent: bool = False  # each observation is a request to OpenAI's API, with its own tools and format
    runs_in_workers: bool = False  # its code runs in worker processes, which enforce the time limit
    reads_token_ids: bool = False  # an action then has the reply's `token_ids` too
    reads_log_history: bool = False  # `Progress` then has it
    has_stock_instructions: bool = False  # they are the adapter's, and say nothing of this task
    untrainable: str | None = None  # why it can be played, but not trained on
    cautions: tuple[str, ...] = ()  # said by `check`, and before training
    remarks: tuple[str, ...] = ()  # said by `check`

    @property
    def constrains_text(self) -> bool:
        return bool(self.replies or self.reply_schema)


@dataclass(frozen=True)
class EnvSpec:
    """What is the same in every episode of an environment with given options."""

    id: str  # with a version, such as "collider-v1"; change it whenever a replay would differ
    instructions: str
    action_schema: Schema  # JSON Schema of every well-formed action, which is an object
    fallback_action: Action  # played for a reply that cannot be parsed; it should gain nothing
    max_turns: int
    action_guide: str = ""  # more on the actions, for a model that is shown their list
    is_final: Callable[[Action], bool] = lambda action: False  # a plan ends at such an action
    needs_history: bool = True  # False if the current observation says all that matters
    # Chooses an action from this episode's observations so far.
    expert: Callable[[Sequence[Observation]], Action] | None = None
    summary_fields: tuple[str, ...] | None = None  # of the observation's data, for records; None: all
    # Yes-or-no outcome -> the name of its rate in reward_components.csv, and in evaluations.
    training_rates: Mapping[str, str] = field(default_factory=dict)
    evaluation_rates: Mapping[str, str] = field(default_factory=dict)
    trace: TraceNames = TraceNames()
    seeded: bool = True  # False if a seed does not fix the episode: then nothing is replayed
    replay_tolerance: float = 1e-6  # how far a number may move when replayed on another machine
    threads: int = 1  # above 1, that many instances step at once: for work done in other processes
    max_open: int = 1024  # how many episodes may be under way at once; a policy opens no more than it can use
    training_defaults: Mapping[str, Any] = field(default_factory=dict)  # `RunConfig` settings
    text_field: str | None = None  # if the action is one string: its name. A reply is then that text, not JSON
    max_text_tokens: int = 64  # where a local model's free text is truncated
    remote: bool = False  # True if `max_open` is a server's limit, which all processes would share
    adaptation: Adaptation = Adaptation()

    @property
    def is_slow(self) -> bool:
        """Whether a step waits on work outside Python. Only then are threads asked for."""
        return self.threads > 1

    @property
    def is_repeatable(self) -> bool:
        return self.seeded and not self.adaptation.is_noisy


class Env(ABC):
    """One episode at a time. Options arrive as keyword arguments, often as text.

    A constructor is cheap, sets `spec`, and raises `RewardLabError` for a bad option.
    """

    spec: EnvSpec

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Begin an episode. The same seed and actions must always give the same episode."""

    @abstractmethod
    def step(self, action: Action) -> Transition:
        """Play an action that fits `spec.action_schema`.

        One that breaks a rule is no exception: list it in `violations`. An exception means
        that the environment itself broke, and the episode is lost.
        """

    @abstractmethod
    def result(self) -> Result:
        """How the episode stands; also called on one that was cut short before `done`."""

    def picture(self) -> list[Figure]:
        """The present state as Plotly figures (`data` and `layout`), for people to look at."""
        return []

    def close(self) -> None:  # noqa: B027 (most environments hold nothing)
        """Release whatever the episode held."""


@dataclass(frozen=True)
class Progress:
    """How far training has come, in steps. With a time budget, `steps` is an estimate."""

    done: int
    steps: int
    log_history: Sequence[Mapping[str, float]] = ()  # a row for each step that is done, under TRL's names


AT_THE_START, AT_THE_END = Progress(0, 1), Progress(1, 1)


Grade = dict[str, float] | Exception  # an episode's terms, or why it is lost


class GradedTogether(Env):
    """An environment whose final grade can wait, so that a group is graded as one while other episodes go on."""

    defers_grade = False  # the loop sets it where `can_defer`; the last `step` then leaves its grade empty
    can_defer = True

    @abstractmethod
    def grade(self, group: Sequence[Self], progress: Progress | None) -> list[Grade]:
        """Grade finished episodes of one task. `progress` is None outside training."""

    def last_grade(self) -> dict[str, float]:
        """Give the grade for the last `step`."""
        if self.defers_grade:
            return {}
        (grade,) = self.grade([self], None)
        if isinstance(grade, Exception):
            raise grade
        return grade
