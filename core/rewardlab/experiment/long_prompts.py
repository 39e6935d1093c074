"""Leaving out, before a run, the rows whose prompts the model cannot read."""

import contextlib
import datetime
import itertools

from rewardlab import seeds
from rewardlab.chat.prompts import as_prompted
from rewardlab.config import Settings
from rewardlab.envs.contract import EnvSpec, Message, Tool
from rewardlab.envs.registry import EnvFactory, env_for, spec_of
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.model.source import ModelSource, find_model, model_size
from rewardlab.store.run_tasks import tasks_of
from rewardlab.user_code.sending import pool_for

AROUND_A_PROMPT = 300  # bytes that a chat template may add, with its own system message
ASKED_AT_ONCE = 1000


class _Measurer:
    """Tells which prompts fit a model's context. It lives in a worker, since the tokenizer brings torch with it."""

    def __init__(self, model: ModelSource, context: int, texts: object) -> None:
        import transformers

        from rewardlab.sampling.chat import ChatFormat

        transformers.logging.set_verbosity_error()
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            model.name, revision=model.revision, trust_remote_code=False
        )
        self._chat = ChatFormat(tokenizer, [], context, datetime.date.today())

    def fit(self, prompts: list[list[Message]], tools: tuple[Tool, ...], reply_tokens: int) -> list[bool]:
        return [self._chat.reads_whole(each, tools if self._chat.calls_tools else (), reply_tokens) for each in prompts]


def _too_long(
    tasks: TaskSet, spec: EnvSpec, model: ModelSource, max_tokens: int | None
) -> dict[seeds.Split, list[int]]:
    """Find, by split, the positions of the prompts that do not fit the model's context.

    A token holds a byte or more, so only prompts with more bytes than the model has room for are measured.
    """
    if (context := model_size(model).context) is None:
        return {}
    reply_tokens = min(max_tokens or spec.max_text_tokens, context // 4)
    added = AROUND_A_PROMPT + len(spec.instructions.encode()) + len(repr(spec.adaptation.tools or ""))
    if tasks.info.longest_prompt <= (most_bytes := context - reply_tokens - added):
        return {}
    pool = pool_for(_Measurer, (model, context), [], f"the tokenizer of {model.name}")
    found: dict[seeds.Split, list[int]] = {}
    for split in tasks.info.counts:
        prompts = enumerate(tasks.info.columns.messages(task.row) for task in tasks.tasks(split))
        long = (
            (at, each)
            for at, each in prompts
            if sum(len(m["content"].encode(errors="replace")) + 1 for m in each) > most_bytes
        )
        found[split] = []
        while some := list(itertools.islice(long, ASKED_AT_ONCE)):
            fit = pool.ask(
                "fit", [as_prompted(spec, each, True) for _, each in some], spec.adaptation.tools, reply_tokens
            )
            found[split] += [at for (at, _), fits in zip(some, fit, strict=True) if not fits]
    return found


def without_long_prompts(make_env: EnvFactory, config: Settings, model: ModelSource | str | None) -> EnvFactory:
    """Give the environment without the rows whose prompts are too long for `model`.

    A `model` that is given by name need not be within reach: whoever loads it says so.
    """
    if (tasks := tasks_of(make_env)) and isinstance(model, str):
        with contextlib.suppress(RewardLabError):
            model = find_model(model)
    if not (tasks and isinstance(model, ModelSource)):
        return make_env
    spec = spec_of(make_env)
    if (key := repr([model, config.max_tokens, spec.instructions, spec.max_text_tokens])) not in tasks.notes:
        tasks.notes[key] = _too_long(tasks, spec, model, config.max_tokens)
    if (shorter := tasks.without(tasks.notes[key])) is tasks:
        return make_env
    if any(count and not shorter.info.counts[split] for split, count in tasks.info.counts.items()):
        first = shorter.info.too_long_places[0]
        raise RewardLabError(f"The prompts are too long for {model.name}, such as that of {first}.", setting="tasks")
    return env_for(config, shorter)
