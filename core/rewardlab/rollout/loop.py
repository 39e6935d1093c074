"""The one loop that plays episodes, for every environment and every policy."""

import contextlib
import functools
import itertools
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from multiprocessing.pool import ThreadPool  # whose threads, unlike an executor's, cannot keep a process from ending
from queue import Empty, SimpleQueue
from typing import Any, cast

from rewardlab.chat.replies import ReplyReader
from rewardlab.envs.contract import EnvSpec, GradedTogether, Observation, Progress
from rewardlab.envs.registry import EnvFactory, spec_of
from rewardlab.rollout.policy import Policy, stream_of
from rewardlab.rollout.record import Rollout
from rewardlab.user_code import watchdog

# Episodes are yielded in order, so a long one keeps later ones in memory: at most this many batches of them.
BATCHES_AHEAD = 16
GROUPS_GRADED_AT_ONCE = 32
MOST_SHARING = 8  # a group's episodes share their prompts, so it takes more of them to fill a pass


def first_observation(make_env: EnvFactory, seed: int) -> Observation:
    with contextlib.closing(make_env()) as env:
        return env.reset(seed)


class _Environments:
    """Does the environments' work: at once and in order, or, where it is slow, in threads that report when done.

    Grading that is deferred always goes to threads, a group at a time, and so runs beside decoding.
    """

    def __init__(self, spec: EnvSpec, episodes: int, group_size: int, progress: Progress | None) -> None:
        self._spec, self._episodes, self._group_size, self._progress = spec, episodes, group_size, progress
        self._stepping = ThreadPool(min(spec.threads, episodes)) if spec.is_slow and episodes else None
        self._grading: ThreadPool | None = None
        self._running = 0  # pieces of work in threads
        self._reports: SimpleQueue[list[Rollout] | BaseException] = SimpleQueue()
        self._threads: set[int] = set()
        self._done: list[Rollout] = []
        self._ended: dict[int, list[Rollout]] = defaultdict(list)  # by group, until it is whole
        self._is_closing = False
        self.open: dict[int, Rollout] = {}  # those that the policy has yet to finish

    def start(self, rollout: Rollout, work: Callable[[], None]) -> None:
        self.open[rollout.index] = rollout
        if self._stepping:
            self._submit(self._stepping, self._do, rollout, work)
        else:
            self._done += self._do(rollout, work)

    def done(self, *, block: bool) -> list[Rollout]:
        """Give those that wait for a reply, and those that are finished."""
        done, self._done = self._done, []
        if self._running:
            reported: list[Rollout] = []
            for report in self._take_reports(block=block and not done):
                if isinstance(report, BaseException):
                    raise report
                reported += report
            if late := self._overdue():
                raise late
            done += sorted(reported, key=lambda each: each.index)
        return [rollout for rollout in done if not self._is_kept_for_its_group(rollout)]

    def close(self) -> None:
        self._is_closing = True
        while self._running and not (self._spec.adaptation.runs_in_workers or self._overdue()):
            self._take_reports(block=True)
        for pool in filter(None, (self._stepping, self._grading)):
            pool.close()
        for rollout in [*self.open.values(), *itertools.chain(*self._ended.values())]:
            self._close(rollout)

    def _submit(self, pool: ThreadPool, work: Callable[..., list[Rollout]], *arguments: Any) -> None:
        def report() -> None:
            try:
                self._reports.put(work(*arguments))
            except BaseException as error:  # an interrupt too, which the pool would not pass on
                self._reports.put(error)

        self._running += 1
        pool.apply_async(report)

    def _take_reports(self, *, block: bool) -> list[list[Rollout] | BaseException]:
        reports: list[list[Rollout] | BaseException] = []
        with contextlib.suppress(Empty):
            while self._running:
                reports.append(self._reports.get(block and not reports, watchdog.WATCH_S))
                self._running -= 1
        return reports

    def _overdue(self) -> Exception | None:
        return next(filter(None, map(watchdog.overdue, list(self._threads))), None)

    def _do(self, rollout: Rollout, work: Callable[[], None]) -> list[Rollout]:
        self._threads.add(threading.get_ident())
        if not self._is_closing:
            work()
            if rollout.over and not _defers_grade(rollout):
                rollout.finish()
                self._close(rollout)
        return [rollout]

    def _is_kept_for_its_group(self, rollout: Rollout) -> bool:
        if not (rollout.over and _defers_grade(rollout) and rollout.index in self.open):
            return False
        del self.open[rollout.index]
        number = rollout.index // self._group_size
        self._ended[number].append(rollout)
        if len(self._ended[number]) == min(self._group_size, self._episodes - number * self._group_size):
            self._grading = self._grading or ThreadPool(min(GROUPS_GRADED_AT_ONCE, self._episodes))
            self._submit(self._grading, self._grade, sorted(self._ended.pop(number), key=lambda each: each.index))
        return True

    def _grade(self, group: list[Rollout]) -> list[Rollout]:
        try:
            if not self._is_closing:
                waiting = [rollout for rollout in group if rollout.awaits_grade]
                envs = [cast(GradedTogether, rollout.env) for rollout in waiting]
                for rollout, grade in zip(waiting, envs[0].grade(envs, self._progress) if envs else (), strict=True):
                    rollout.add_grade(grade)
                for rollout in group:
                    rollout.finish()
        finally:
            for rollout in group:
                self._close(rollout)
        return group

    def _close(self, rollout: Rollout) -> None:
        with contextlib.suppress(Exception):  # the others must be closed too
            rollout.env.close()
        self.open.pop(rollout.index, None)


def _defers_grade(rollout: Rollout) -> bool:
    return isinstance(rollout.env, GradedTogether) and rollout.env.defers_grade


def play(
    make_env: EnvFactory,
    policy: Policy,
    seeds: Sequence[int],
    *,
    draws: Sequence[object] | None = None,
    max_steps: Sequence[int] | None = None,
    group_size: int = 1,
    progress: Progress | None = None,
) -> Generator[Rollout, None, None]:
    """Play one episode for each seed, many side by side and each at its own pace, and yield them in order.

    The policy's randomness in an episode comes from its seed and its entry in `draws`: give
    episodes on the same seed different draws. `max_steps` cuts each episode short. In training,
    each `group_size` neighbours are on one task, and `progress` is given.
    """
    spec = spec_of(make_env)
    reader, stream = ReplyReader(spec), stream_of(policy)
    sharing = 1 if spec.needs_history and spec.max_turns > 1 else min(group_size, MOST_SHARING)
    at_once = min(spec.max_open, max(stream.capacity * sharing, spec.threads))
    finished: dict[int, Rollout] = {}
    started = yielded = asked = 0

    def prepare(index: int) -> Rollout:
        rng = random.Random(f"{seeds[index]}/{draws[index] if draws else 0}")
        limit = min(max_steps[index], spec.max_turns) if max_steps else spec.max_turns
        if isinstance(env := make_env(), GradedTogether):
            env.defers_grade = env.can_defer
        return Rollout(env, index, seeds[index], rng, limit)

    ahead = max(BATCHES_AHEAD * at_once, group_size)
    with contextlib.closing(_Environments(spec, len(seeds), group_size, progress)) as environments:
        while yielded < len(seeds):
            while len(environments.open) < at_once and started < min(len(seeds), yielded + ahead):
                rollout = prepare(started)
                environments.start(rollout, rollout.begin)
                started += 1
            for rollout in environments.done(block=not asked):
                if rollout.over:
                    finished[rollout.index] = rollout
                else:
                    stream.ask(rollout.turn(policy.mode))
                    asked += 1
            while yielded in finished:
                yield finished.pop(yielded)
                yielded += 1
            for index, reply in stream.advance() if asked else ():
                asked -= 1
                rollout = environments.open[index]
                environments.start(rollout, functools.partial(rollout.answer, reply, reader, policy.mode))
