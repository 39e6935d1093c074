"""Calling reward functions as their authors expect: for TRL, ms-swift, verl or OpenAI, or plainly for one reply."""

import contextlib
import copy
import functools
import inspect
import json
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from rewardlab.envs.contract import Progress
from rewardlab.rewards.reward import RewardInput
from rewardlab.user_code.worker import then

OF_TRL = ("prompts", "completions", "completion_ids")
REPLY_NAMES = ("completion", "reply", "response", "output", "prediction", "generation", "solution_str", "model_output")
ROW_PARAMETERS = ("row", "example", "sample", "item", "record", "task")
ANSWER_NAMES = (
    *("answer", "final_answer", "correct_answer", "expected_answer", "gold_answer", "answers"),
    *("ground_truth", "reward_model.ground_truth", "gold", "expected", "target", "label", "solution"),
)
ANSWER_PARAMETERS = (*ANSWER_NAMES, "reference", "truth", "ground_truths")
# verl's batch signature -> the parameter for one reply
OF_VERL = {
    "data_sources": "data_source",
    "solution_strs": "solution_str",
    "ground_truths": "ground_truth",
    "extra_infos": "extra_info",
}
_ENVIRONMENT = ("env", "environment", "environments")
_SUPPLIED_TO_A_BATCH = (*OF_TRL, "trainer_state", "log_extra", "log_metric", "environments")

Forms = Callable[[RewardInput], tuple[Any, Any]]  # the prompt and the completion, as the function is given them


def as_text(task: RewardInput) -> tuple[str, str]:
    return task.prompt_text or task.request, task.reply


def as_chats(task: RewardInput) -> tuple[list[Any], list[Any]]:
    return copy.deepcopy(list(task.prompt)), copy.deepcopy(list(task.completion))


def is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)


def _ignore(*given: Any, **named: Any) -> None:
    """Stands in for TRL's logging."""


@dataclass(frozen=True)
class Function:
    name: str
    function: Callable[..., Any]
    trainer_state: Callable[..., Any] = SimpleNamespace  # transformers' own class, for a function that reads it

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def named(self) -> list[str]:
        return [name for name, each in self.parameters.items() if is_named(each)]

    @functools.cached_property
    def required(self) -> list[str]:
        return [name for name in self.named if self.parameters[name].default is inspect.Parameter.empty]

    @functools.cached_property
    def is_for_trl(self) -> bool:
        return (self.takes_all and not self.named) or any(name in OF_TRL for name in self.named)

    @property
    def is_for_swift(self) -> bool:
        return any(base.__name__ in ("ORM", "AsyncORM") for base in type(self.function).__mro__)

    @property
    def is_for_openai(self) -> bool:
        return self.named[:2] == ["sample", "item"]

    @property
    def is_batched(self) -> bool:
        return self.is_for_trl or "solution_strs" in self.named

    @functools.cached_property
    def reply_parameter(self) -> str | None:
        """For one reply: the parameter with a usual name for it, else the first."""
        usual = (name for name in self.named if name in REPLY_NAMES)
        return None if self.is_batched else next(usual, next(iter(self.named), None))

    @property
    def takes_all(self) -> bool:
        return any(each.kind == each.VAR_KEYWORD for each in self.parameters.values())

    @property
    def column_parameters(self) -> frozenset[str]:
        names = {OF_VERL.get(name, name) for name in self.named if name != self.reply_parameter}
        return frozenset(names | ({"reward_model.ground_truth"} if "ground_truth" in names else set()))

    @property
    def takes_any_column(self) -> bool:
        return self.takes_all or (not self.is_batched and not self.column_parameters.isdisjoint(ROW_PARAMETERS))

    @property
    def needed_columns(self) -> list[str]:
        """The parameters that only a column or the answer can fill."""
        supplied = (*ROW_PARAMETERS, "prompt", "question", "env", "environment", self.reply_parameter)
        of_verl = ("data_source", "data_sources", "extra_info", "extra_infos", "solution_strs")
        of_swift = ("messages", "response_token_ids") if self.is_for_swift else ()
        known = (*of_verl, *of_swift, *(_SUPPLIED_TO_A_BATCH if self.is_batched else supplied))
        return [name for name in self.required if name not in known]

    def __call__(self, group: Sequence[RewardInput], forms: Forms) -> Any:
        """Give a number or None for each reply, or a coroutine that comes to those."""
        if not self.is_batched:
            (task,) = group
            return then(self._bound(self._of_one(task, forms)), lambda value: [self._number(value)])
        each = [self._of_trl(task, forms) if self.is_for_trl else self._of_verl(task) for task in group]
        given: dict[str, Any] = {name: [one.get(name) for one in each] for name in each[0]}
        if self.is_for_trl:
            given |= {"trainer_state": self._state(group[0].progress), "log_extra": _ignore, "log_metric": _ignore}
        return then(self._bound(given), functools.partial(self._numbers, count=len(group)))

    def _state(self, progress: Progress) -> Any:
        return self.trainer_state(
            global_step=progress.done,
            max_steps=progress.steps,
            epoch=progress.done / max(progress.steps, 1),
            num_train_epochs=1,
            logging_steps=1,
            log_history=list(map(dict, progress.log_history)),
        )

    def _of_the_row(self, task: RewardInput) -> dict[str, Any]:
        """Give the columns, and the answer under whichever of its usual names the function asks for."""
        row = copy.deepcopy(task.row)
        given = {name: task.answer for name in self.named if name in ANSWER_PARAMETERS and task.answer is not None}
        if "ground_truth" in self.named and isinstance(row.get("reward_model"), dict):
            given["ground_truth"] = row["reward_model"].get("ground_truth", task.answer)
        absent: dict[str, Any] = {"data_source": "", "extra_info": {}}
        return {name: value for name, value in absent.items() if name in self.required} | given | row

    def _of_trl(self, task: RewardInput, forms: Forms) -> dict[str, Any]:
        given = {k: v for k, v in self._of_the_row(task).items() if k not in ("prompt", "completion")}
        given["prompts"], given["completions"] = forms(task)
        given["completion_ids"] = list(task.token_ids)
        if task.environment is not None:
            given["environments"] = task.environment
        if self.is_for_swift:
            given["messages"] = [message for side in as_chats(task) for message in side]
            given["response_token_ids"] = list(task.token_ids)
        return given

    def _of_verl(self, task: RewardInput) -> dict[str, Any]:
        row = copy.deepcopy(task.row)
        truth = (row.get("reward_model") or {}).get("ground_truth", row.get("ground_truth", task.answer))
        values = (row.get("data_source", ""), task.reply, truth, row.get("extra_info") or {})
        return {name: row[name] for name in self.named if name in row} | dict(zip(OF_VERL, values, strict=True))

    def _of_one(self, task: RewardInput, forms: Forms) -> dict[str, Any]:
        prompt, reply = forms(task)
        if self.is_for_openai:
            item = task.row["item"] if isinstance(task.row.get("item"), dict) else task.row
            return {"sample": _sample(task), "item": copy.deepcopy(item)}
        given = {name: copy.deepcopy(task.row) for name in self.named if name in ROW_PARAMETERS}
        given |= {name: prompt for name in self.named if name in ("prompt", "question")} | self._of_the_row(task)
        if task.environment is not None:
            given |= {name: task.environment for name in self.named if name in _ENVIRONMENT}
        if not isinstance(prompt, str) and "prompt" in given:
            given["prompt"] = prompt
        if self.reply_parameter == "solution_str":  # a column named score must not replace a default such as score=1
            settings = set(self.named) - {*self.required, *OF_VERL.values()}
            given = {name: value for name, value in given.items() if name not in settings}
        return given | {str(self.reply_parameter): reply}

    def _bound(self, given: Mapping[str, Any]) -> Any:
        """Call the function with the arguments that it takes. A cell that this row lacks is None, as in a data set."""
        given = dict.fromkeys(self.required) | dict(given)
        in_order = [name for name, each in self.parameters.items() if each.kind == each.POSITIONAL_ONLY]
        named = {k: v for k, v in given.items() if (self.takes_all or k in self.parameters) and k not in in_order}
        return self.function(*(given[name] for name in in_order), **named)

    def _numbers(self, found: Any, count: int) -> list[float | None]:
        values = None if isinstance(found, str | Mapping) or not hasattr(found, "__iter__") else list(found)
        if values is None or len(values) != count:
            raise TypeError(
                f"{self.name} should return a list with a reward for each completion, but gave {found!r:.60}"
            )
        return list(map(self._number, values))

    def _number(self, value: Any) -> float | None:
        if isinstance(value, Mapping):
            value = value.get("score", value.get("reward", value))
        value = value.item() if hasattr(value, "item") else value
        if value is not None and not isinstance(value, numbers.Real):
            raise TypeError(f"{self.name} should give a number or None as a reward, but gave {value!r:.60}")
        return None if value is None else float(value)


def _sample(task: RewardInput) -> dict[str, Any]:
    """Give a reply as OpenAI's graders get it."""
    calls = [call for message in task.completion for call in message.get("tool_calls") or ()]
    tools = [
        call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
        for call in calls
    ]
    message = {"role": "assistant", "content": task.reply}
    sample = {"output_text": task.reply, "output_json": None, "output_tools": tools, "choices": [{"message": message}]}
    with contextlib.suppress(ValueError, RecursionError):
        sample["output_json"] = json.loads(task.reply)
    return sample
