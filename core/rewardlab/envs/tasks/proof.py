"""Proving each reward before any model loads: on the rows' own answers, and on wrong ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rewardlab.envs.contract import Trial
from rewardlab.envs.tasks.cells import only_columns
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.labels import option
from rewardlab.rewards.forms import Form
from rewardlab.rewards.functions import ANSWER_PARAMETERS
from rewardlab.rewards.reward import Reward, RewardInput, Score, Unscored, stand_in_ids, total
from rewardlab.rewards.unit_tests import UnitTests
from rewardlab.rewards.user_function import UserFunction
from rewardlab.user_code.worker import Failure

SHOWN_ROWS, SHOWN_CHARACTERS = 3, 80
NO_ANSWER, ANY_ANSWER = "I do not know, but I will think it over.", "42"
RANKING_SHARE = 0.02  # of a score. A neural reward moves by less, with the padding of its batch
MOST_CALLS = 20  # replies that the proof of a function or a judge has scored, unless it fails

Kind = Literal["own answer", "another answer", "no answer"]


@dataclass(frozen=True)
class Sample:
    place: str
    task: RewardInput
    own: str | None  # the reply that the row holds


@dataclass(frozen=True)
class Proof:
    trials: tuple[Trial, ...] = ()
    cautions: tuple[str, ...] = ()
    form: Form | None = None
    ranks: bool = False
    repeats: bool = True  # the same reply earned the same again
    also_reads: frozenset[str] = frozenset()  # columns that its code does not name


@dataclass(frozen=True)
class _Case:
    place: str
    kind: Kind
    task: RewardInput


def cases_of(samples: Sequence[Sample], rows: int) -> Iterator[_Case]:
    """Give each row its own answer and another row's, and the first a reply with none."""

    def case(sample: Sample, kind: Kind, reply: str) -> _Case:
        return _Case(sample.place, kind, replace(sample.task.with_reply(reply), token_ids=stand_in_ids(reply)))

    for number, sample in enumerate(samples[:rows]):
        later = (*samples[number + 1 :], *samples[:number])
        if sample.own:
            yield case(sample, "own answer", sample.own)
        if other := next((each.own for each in later if each.own and each.own != sample.own), None):
            yield case(sample, "another answer", other)
        elif not number and sample.own != ANY_ANSWER:
            yield case(sample, "no answer", ANY_ANSWER)
        if not number:
            yield case(sample, "no answer", NO_ANSWER)


def _value(score: Score) -> float | None:
    if score is None or isinstance(score, Failure | Unscored) or math.isnan(total(score)):
        return None
    return total(score)


def differ(first: Score, second: Score) -> bool:
    one, other = _value(first), _value(second)
    if one is None or other is None:
        return isinstance(second, Failure) or one != other
    return abs(one - other) > max(RANKING_SHARE * max(abs(one), abs(other)), 1e-4)


def trials_of(name: str, cases: Sequence[_Case], scores: Sequence[Score]) -> tuple[Trial, ...]:
    shown = list(dict.fromkeys(case.place for case in cases))[:SHOWN_ROWS]
    trials = []
    for case, score in zip(cases, scores, strict=True):
        reply = " ".join(case.task.reply.split())
        if len(reply) > SHOWN_CHARACTERS:
            reply = f"…{reply[1 - SHOWN_CHARACTERS :]}"
        error, value = getattr(score, "reason", None), _value(score)
        if value is not None and math.isinf(value):
            error, value = f"gave {value}, which is not a finite number", None
        if case.place in shown:
            trials.append(Trial(name, case.place, case.kind, reply, value, error))
    return tuple(trials)


def require_gradable(reward: Reward, tasks: TaskSet) -> None:
    """Refuse the tasks if a built-in reward cannot grade one of them."""
    if reward.needs_answer and tasks.info.unanswered:
        why = tasks.info.columns.answer_doubt or f"{tasks.info.unanswered}: its {tasks.info.columns.answer} is empty."
        raise RewardLabError(f"The reward {reward.name} needs an answer to each task. {why}")
    if type(reward).fault is Reward.fault:
        return
    columns, passed = tasks.info.columns, set[str]()
    for task in tasks.in_order():
        answer = columns.answer_of(task.row)
        if reward.needs_answer and isinstance(answer, str) and answer in passed:
            continue
        if fault := reward.fault(RewardInput(task.row, answer, [{"role": "user", "content": ""}])):
            raise RewardLabError(f"The reward {reward.name} cannot grade {task.place}: {fault}.")
        if isinstance(answer, str) and len(passed) < 10_000:
            passed.add(answer)


def prove_built_in(reward: Reward, samples: Sequence[Sample]) -> Proof:
    """Try a built-in reward on the samples, and refuse it if it does not pay a row's own answer."""
    samples = [replace(each, own=reward.own_reply(each.task)) for each in samples]
    cases = list(cases_of(samples, reward.rows_to_try))
    if isinstance(reward, UnitTests):  # tests that pass with no code pay any reply
        empty = [_Case(each.place, "no answer", each.task.with_reply("pass")) for each in samples[: reward.rows_to_try]]
        cases = sorted([each for each in cases if each.kind == "own answer"] + empty, key=lambda each: each.place)
    scores = reward.scores([case.task for case in cases])
    for case, score in zip(cases, scores, strict=True):
        if reward.tells_right and case.kind == "own answer" and _value(score) != 1:
            raise RewardLabError(
                f"The reward {reward.name} does not pay {case.place} its own answer, {case.task.reply!r:.80}."
            )
        if isinstance(reward, UnitTests) and case.kind == "no answer" and _value(score):
            raise RewardLabError(f"The tests of {case.place} pass with no code at all, so they would pay any reply.")
    _require_a_score(reward, cases, scores)
    return Proof(trials_of(reward.name, cases, scores))


def _require_a_score(reward: Reward, cases: Sequence[_Case], scores: Sequence[Score], advice: str = "") -> None:
    if all(isinstance(score, Failure | Unscored) for score in scores):
        reason = getattr(scores[0], "reason", "")
        example = f"{cases[0].task.reply!r:.40}" + (f" to {cases[0].place}" if cases[0].place else "")
        raise RewardLabError(f"The reward {reward.name} fails on a reply such as {example}: it {reason}.", advice)


def prove_function(reward: UserFunction, samples: Sequence[Sample], named_columns: frozenset[str]) -> Proof:
    """Try a user's function. It may want a format of its own, so it is refused only if it fails on every reply."""
    cases = list(cases_of(samples, reward.rows_to_try))
    first_row = [case for case in cases if case.place == cases[0].place]
    if reward.form is None:
        wanted = reward.start("form_wanted", [cases[0].task]).result()
        reward = replace(reward, form=None if isinstance(wanted, Failure) else wanted)
    scores = reward.alone([case.task for case in first_row])
    if not all(isinstance(score, Failure) and score.is_stuck for score in scores):
        scores += reward.alone([case.task for case in cases[len(scores) :]])
    cases = cases[: len(scores)]
    sound = [(case.task, score) for case, score in zip(cases, scores, strict=True) if not isinstance(score, Failure)]
    repeats = not sound or repr(reward.alone([sound[0][0]])) == repr([sound[0][1]])
    in_group = _scores_if_ranking(reward, first_row, scores) if repeats and reward.info.is_batched else None
    if in_group:
        return Proof(trials_of(reward.name, first_row, in_group), form=reward.form, ranks=True)
    had_chats = reward.form == "chat" or (reward.form is None and cases[0].task.prompt_text is None)
    other = "text" if had_chats else "chat"
    advice = f"If it expects each completion as {other}, add {option(f'completions={other}')}."
    _require_a_score(reward, cases, scores, advice if reward.info.is_batched else "")
    trials = trials_of(reward.name, cases, scores)
    also_reads = _unnamed_columns_read(reward, sound[:2], repeats, named_columns)
    return Proof(trials, tuple(_cautions(reward, trials)), reward.form, repeats=repeats, also_reads=also_reads)


def _scores_if_ranking(reward: UserFunction, cases: Sequence[_Case], alone: Sequence[Score]) -> list[Score] | None:
    """Give the scores within a group, if the replies earn others alone. One is there twice, as a vote needs."""

    def together(tasks: Sequence[RewardInput]) -> list[Score] | None:
        found = reward.start("score", [*tasks, cases[0].task], len(tasks)).result()
        return None if isinstance(found, Failure) else found[:-1]

    tasks = [case.task for case in cases]
    if any(isinstance(score, Failure) and score.is_stuck for score in alone) or not (scores := together(tasks)):
        return None
    at = next((at for at, score in enumerate(scores) if differ(score, alone[at])), None)
    if at:  # a function that draws random numbers gives only the first reply what it earns alone
        first = together([tasks[at], *tasks[:at], *tasks[at + 1 :]])
        return scores if first and differ(first[0], alone[at]) else None
    return None if at is None else scores


def _cautions(reward: UserFunction, trials: Sequence[Trial]) -> Iterator[str]:
    if failed := next((each for each in trials if each.error), None):
        yield f"On the reply {failed.reply!r}, {reward.name} {failed.error}. Such an episode is lost."
    own = [each.score for each in trials if each.score is not None and each.kind == "own answer"]
    wrong = [each.score for each in trials if each.score is not None and each.kind != "own answer"]
    if own and wrong and max(own) <= min(wrong) and not reward.info.use.used.isdisjoint(ANSWER_PARAMETERS):
        yield (
            f"{reward.name} gives the rows' own answers {max(own):g}, which is no more than wrong ones earn. "
            "Unless it wants a format of its own, right replies will not be paid."
        )
    if all(each.score is None for each in trials):
        yield f"{reward.name} gave none of the replies that it was tried on a score."


def _unnamed_columns_read(
    reward: UserFunction, sound: Sequence[tuple[RewardInput, Score]], repeats: bool, named: frozenset[str]
) -> frozenset[str]:
    """Find the columns without which the reward fails or, if it `repeats`, gives other scores."""
    unnamed = sound[0][0].row.keys() - named

    def is_needed(columns: set[str]) -> bool:
        scores = reward.alone(
            [replace(task, row=only_columns(task.row, named | (unnamed - columns))) for task, _ in sound]
        )
        is_changed = repeats and repr(scores) != repr([score for _, score in sound])
        return is_changed or any(isinstance(score, Failure) for score in scores)

    if not (reward.info.use.takes_any and unnamed and is_needed(unnamed)):
        return frozenset()
    return frozenset(name for name in unnamed if is_needed({name}))
