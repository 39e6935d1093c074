"""How long the rest of a job will take, going by the work that is like most of it."""

import math

ENOUGH_SHARE = 0.01  # of the job, before its own pace is believed
EXPECTATION_SHARE = 0.1  # an earlier run's time weighs as much as this share of the job's own


class TimeLeft:
    """An estimate from the time spent within stages. Loading a model, or the time before a resume, never counts."""

    def __init__(self) -> None:
        self.expected_s: float | None = None  # for the whole job
        self.budget_s = math.inf  # that the job is fitted to
        self._seconds = self._share = 0.0
        self._mark: tuple[str, float, float] | None = None

    def note(self, stage: str, share: float, now_s: float) -> None:
        """Note that `share` of the whole job is done. The time that a stage takes to prepare is left out."""
        if self._mark and self._mark[0] == stage and share > self._mark[1]:
            self._share += share - self._mark[1]
            self._seconds += now_s - self._mark[2]
        self._mark = stage, share, now_s

    def seconds(self, share: float, elapsed_s: float) -> int | None:
        weight = EXPECTATION_SHARE if self.expected_s else 0.0
        if self._share + weight < ENOUGH_SHARE:
            return None
        whole_s = (self._seconds + weight * (self.expected_s or 0)) / (self._share + weight)
        return round(max(min((1 - share) * whole_s, self.budget_s - elapsed_s), 0))
