"""Summaries, comparisons and a run's metrics, as typed values. Their fields are those of the JSON files."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from rewardlab.store.players import PLAYERS

Verdict = Literal["improved", "worse", "inconclusive"]
RunVerdict = Verdict | Literal["suspect"]  # reward rose, but a check fails
Intervals = dict[str, list[float] | None]  # measure -> the two ends of its 95% interval


class Fields(BaseModel, frozen=True):
    def __getitem__(self, name: str) -> Any:
        """Read a field as one would in the JSON."""
        return dict(self)[name]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Summary(Fields, frozen=True, extra="allow"):
    """The measures of one player's episodes. An environment's own rates are further fields."""

    n: int  # episodes that were played to their end
    mean_reward: float | None
    median_reward: float | None
    success_rate: float | None

    @property
    def measures(self) -> dict[str, float | None]:
        return {name: value for name, value in self if name != "n"}


class Comparison(Fields, frozen=True):
    """The change in one measure: after minus before, over `n` tasks."""

    paired: bool
    n: int
    mean_difference: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float | None
    verdict: Verdict
    method: str
    episodes_needed: int | None  # tasks a side that would settle an inconclusive one


class BeforeAfter(Fields, frozen=True):
    pre: Summary
    post: Summary
    delta: dict[str, float | None]
    comparison: Comparison  # of reward
    rate_comparisons: dict[str, Comparison]
    intervals: dict[str, Intervals]  # by player

    @property
    def players(self) -> dict[str, Summary]:
        return {"pre": self.pre, "post": self.post}

    def title_of(self, who: str) -> str:
        return {"pre": "Before", "post": "After"}[who]


class FileComparison(BeforeAfter, frozen=True):
    """What `compare` finds."""

    paired_on: list[str]
    left_out: dict[str, dict[str, list[str]]]  # side -> reason -> places
    warnings: list[str]
    mismatches: list[str] = Field(default_factory=list, exclude=True)  # those that say how the sides were set up
    training_seeds: list[int] = Field(default_factory=list)  # how many each side has
    reward_by_training_seed: list[list[float]] | None = None

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"verdict": self.verdict}


class FinalTasks(Fields, frozen=True):
    count: int
    seen_in_training: int
    by_seed: bool  # episodes that begin alike go on differently, so each seed counts as a task


class Unconstrained(Fields, frozen=True):
    """The first final seeds, played again with no constraint."""

    episodes: int
    replies: int
    valid_replies: int
    successes: int | None = None
    successes_with_grammar: int | None = None


class Truncated(Fields, frozen=True):
    cut: int
    replies: int


class Check(Fields, frozen=True):
    name: str
    passed: bool
    finding: str


class Change(Fields, frozen=True):
    """One measure before and after, on `n` tasks."""

    n: int
    pre: float | None
    post: float | None
    difference: float | None
    intervals: Intervals  # of those three


class TestedChange(Change, frozen=True):
    p_value: float | None


class Confusion(Fields, frozen=True):
    """Counts of episodes: a row for each answer, and a column for each reply. The last column is any other reply."""

    answers: list[str]
    pre: list[list[int]]
    post: list[list[int]]


class Rival(Fields, frozen=True):
    """A rival's cost. Characters are per episode. Only one that was asked for is timed, so that runs repeat exactly."""

    name: str
    prompt_characters: int
    reply_characters: int
    training_s: float | None = None
    playing_s: float | None = None


class Metrics(BeforeAfter, frozen=True):
    """before_after_metrics.json."""

    verdict: RunVerdict
    reasons: list[str]  # why it is suspect
    checks: list[Check]
    decoding: dict[str, float]  # each model's temperature; 0 is greedy
    rivals: dict[str, Rival]
    terms: dict[str, Change]  # of the reward
    holdout: dict[str, TestedChange]
    slices: dict[str, dict[str, Change]]  # by what is sliced, then by its value; of success if there is such a notion
    fields: dict[str, Change]  # where answers are objects: the share that is right
    confusion: Confusion | None
    changes: dict[str, int]  # tasks that were fixed, broken and so on
    no_grammar: Unconstrained | None = None
    # The maps below are by player.
    baselines: dict[str, Summary]
    post_against: dict[str, Comparison]
    selected_step: int | None
    final_tasks_seen_in_training: int
    lost_episodes: dict[str, int]
    unscored_episodes: dict[str, int] = Field(default_factory=dict)  # written only where there are some
    fallback_wins: dict[str, int]
    tasks: FinalTasks
    rules: int
    cut_replies: dict[str, Truncated]

    @property
    def players(self) -> dict[str, Summary]:
        found = super().players | self.baselines
        return {who: found[who] for who in PLAYERS if who in found}

    def title_of(self, who: str) -> str:
        return self.rivals[who].name if who in self.rivals else PLAYERS[who].title


class CollectionSummary(Summary, frozen=True, extra="allow"):
    lost_episodes: int
    unscored_episodes: int = 0
    intervals: Intervals
