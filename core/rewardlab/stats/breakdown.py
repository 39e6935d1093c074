"""Where a model gained and where it still fails: by term of the reward, by slice, by field and by class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rewardlab.episode import HOLDOUT, Episode
from rewardlab.stats.comparison import compare
from rewardlab.stats.log_rows import MOST_TERMS, term_of, terms_in
from rewardlab.stats.results import BeforeAfter, Change, Confusion, TestedChange
from rewardlab.stats.scores import REWARD, SUCCESS, Score, scores_of
from rewardlab.stats.slices import ANSWER, MOST_VALUES, OTHER, Slices, fields_right, task_pairs
from rewardlab.stats.tasks import Tasks

MOST_CONFUSED_CLASSES = 20


def _change(found: BeforeAfter, measure: str) -> Change:
    gain = found.comparison if measure == REWARD else found.rate_comparisons.get(measure)
    intervals = {side: found.intervals[side].get(measure) for side in ("pre", "post")}
    intervals["difference"] = [gain["ci_low"], gain["ci_high"]] if gain and gain.ci_low is not None else None
    return Change(
        n=gain.n if gain else 0,
        pre=found.pre[measure],
        post=found.post[measure],
        difference=gain.mean_difference if gain else None,
        intervals=intervals,
    )


def _worst_first(changes: dict[str, Change]) -> dict[str, Change]:
    return dict(sorted(changes.items(), key=lambda each: (each[1].post is None, each[1].post or 0, each[0])))


@dataclass(frozen=True)
class Breakdown:
    before: Sequence[Episode]
    after: Sequence[Episode]
    tasks: Tasks

    def fields_of_metrics(self, logged_terms: Iterable[str]) -> dict[str, Any]:
        slices = Slices([*self.before, *self.after])
        changes = Counter(pair.change for pair in task_pairs(self.before, self.after, self.tasks))
        return {
            "terms": self._terms(logged_terms),
            "holdout": self._holdout(),
            "slices": self._slices(slices),
            "fields": self._fields(),
            "confusion": self._confusion(slices),
            "changes": dict(sorted(changes.items())),
        }

    def _compared(self, value_of: Callable[[Episode], float | None]) -> BeforeAfter:
        """Compare `value_of` each episode as if it were the reward. Episodes that have none are left out."""
        before, after = (
            [Score(self.tasks.key(each), float(value)) for each in side if (value := value_of(each)) is not None]
            for side in (self.before, self.after)
        )
        return compare(before, after, may_pair=self.tasks.may_pair)

    def _terms(self, logged: Iterable[str]) -> dict[str, Change]:
        def of(name: str) -> Change:
            return _change(self._compared(lambda each: term_of(each, name) if each.is_scored else None), REWARD)

        names = list(dict.fromkeys([*logged, *terms_in([*self.before, *self.after])]))
        return {name: of(name) for name in names[:MOST_TERMS]}

    def _holdout(self) -> dict[str, TestedChange]:
        def of(name: str) -> TestedChange:
            found = self._compared(lambda each: each.outcomes.get(name))
            return TestedChange(**dict(_change(found, REWARD)), p_value=found.comparison.p_value)

        names = dict.fromkeys(name for each in self.after for name in each.outcomes if name.startswith(HOLDOUT))
        return {name.removeprefix(HOLDOUT): of(name) for name in names}

    def _fields(self) -> dict[str, Change]:
        right = {id(each): fields_right(each) for each in (*self.before, *self.after)}

        def of(name: str) -> Change:
            return _change(self._compared(lambda each: right[id(each)].get(name)), REWARD)

        counts = Counter(name for each in right.values() for name in each)
        return _worst_first({name: of(name) for name, _ in counts.most_common(MOST_VALUES)})

    def _slices(self, slices: Slices) -> dict[str, dict[str, Change]]:
        measure = SUCCESS if any(each.success is not None for each in self.after) else REWARD
        parts: dict[str, dict[str, tuple[list[Score], list[Score]]]] = defaultdict(dict)
        everything = []
        for side, episodes in enumerate((self.before, self.after)):
            scores = scores_of(episodes, {}, self.tasks)
            everything += scores
            for episode, score in zip(episodes, scores, strict=True):
                for name, value in slices.of(episode).items():
                    parts[name].setdefault(value, ([], []))[side].append(score)

        def of(before: list[Score], after: list[Score]) -> Change:
            return _change(compare(before, after, may_pair=self.tasks.may_pair, others=everything), measure)

        return {name: _worst_first({value: of(*each[value]) for value in each}) for name, each in parts.items()}

    def _confusion(self, slices: Slices) -> Confusion | None:
        if not 0 < len(answers := slices.classes) <= MOST_CONFUSED_CLASSES:
            return None

        def counts(episodes: Sequence[Episode]) -> list[list[int]]:
            found = Counter((slices.of(each).get(ANSWER), slices.class_said(each)) for each in episodes)
            return [[found[answer, said] for said in (*answers, OTHER)] for answer in answers]

        return Confusion(answers=answers, pre=counts(self.before), post=counts(self.after))
