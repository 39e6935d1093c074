"""How a run put a task to its model, so that a new prompt is put in the same way. No reward is loaded."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardlab.chat.calls import TEXT, ChatCall
from rewardlab.chat.messages import as_chat
from rewardlab.chat.schemas.parts import only
from rewardlab.config import TASKS, RunConfig
from rewardlab.envs.contract import Adaptation, EnvSpec, Message
from rewardlab.envs.registry import outside_code, spec_of
from rewardlab.envs.tasks.columns import PLACEHOLDER, Columns
from rewardlab.envs.tasks.factory import TaskFactory, ungraded_factory
from rewardlab.envs.tasks.task_set import TaskSet
from rewardlab.errors import RewardLabError
from rewardlab.files import as_json, compact_json
from rewardlab.redaction import mask_known
from rewardlab.store import folder as names
from rewardlab.store.folder import ReplyFormat, RunFolder
from rewardlab.store.run_tasks import env_of, stored_tasks
from rewardlab.tables.rows import Row

COMPARED_ROWS = 200  # to see whether all have one system message
FREE_REPLY_TOKENS = 1024  # where a request asks for another format than the run's, and sets no limit
_PLAIN = Columns(prompt=("prompt",))


def reply_format_of(spec: EnvSpec) -> ReplyFormat:
    """Whoever uses the model of an environment with tools brings the tools."""
    has_tools = bool(spec.adaptation.tools)
    return ReplyFormat(
        instructions=mask_known(spec.instructions),
        action_schema=only(TEXT, {"type": "string"}) if has_tools else as_json(spec.action_schema),
        text_field=TEXT if has_tools else spec.text_field,
        replies=spec.adaptation.replies,
        max_text_tokens=spec.max_text_tokens,
        max_turns=spec.max_turns,
    )


def _has_rows(folder: RunFolder) -> bool:
    return folder.record().config.get("env") == TASKS and (folder / names.TASKS).exists()


def code_needed(folder: RunFolder, config: Mapping[str, Any], *, plays: bool) -> dict[str, Any]:
    """Give the settings whose code `prompting_of` runs."""
    code = outside_code(config)
    if _has_rows(folder):
        code = {name: each for name, each in code.items() if name == "schema" or (plays and name in ("tools", "agent"))}
    return {"env": TASKS} | ({} if folder.record().reply_format else {name: config[name] for name in code})


@dataclass(frozen=True)
class Prompting:
    folder: RunFolder
    config: RunConfig
    spec: EnvSpec
    tasks: TaskSet | None
    factory: TaskFactory | None = None  # where an episode needs the run's tools or its agent

    @property
    def columns(self) -> Columns:
        return self.tasks.info.columns if self.tasks else _PLAIN

    @functools.cached_property
    def system(self) -> list[Message]:
        """The system message that every task brings, if there is one."""
        if not self.tasks or self.config.agent:
            return []
        rows = itertools.islice(itertools.chain(*map(self.tasks.tasks, self.tasks.info.counts)), COMPARED_ROWS)
        first, *others = (self.columns.messages(task.row)[0] for task in rows)
        return [first] if first["role"] == "system" and all(each == first for each in others) else []

    @functools.cached_property
    def final_seeds(self) -> dict[str, int]:
        """The final tasks' seeds, by prompt. Sampled with its own seed, a task gets the reply that is on record."""
        if not self.tasks:
            return {}
        seeds = reversed(self.folder.record().seed_range("final"))
        return {compact_json(self.messages(self.tasks.task(seed).row)): seed for seed in seeds}

    @property
    def is_a_conversation(self) -> bool:
        """Whether a chat keeps its earlier turns, which would only mislead a model trained on single prompts."""
        is_free = self.spec.text_field and not self.spec.adaptation.constrains_text
        return bool(is_free and not (self.factory or self.columns.template) and len(self.columns.shown) == 1)

    def messages(self, row: Row) -> list[Message]:
        """Give a row's prompt. A ValueError says that the row has no prompt."""
        return self._with_system(self.columns.messages(row))

    def row_of(self, prompt: Any) -> Row:
        """Take a row, a text or a chat."""
        if isinstance(prompt, Mapping):
            return dict(prompt)
        if len(self.columns.prompt) == 1:
            return {self.columns.prompt[0]: prompt}
        wanted = ", ".join(self.columns.prompt)
        raise RewardLabError(f"This run's prompt has several parts. Give each as an object, with: {wanted}.")

    def as_trained(self, call: ChatCall) -> tuple[ChatCall, EnvSpec]:
        """Give a request with the run's system message and its template, and the spec by which it is answered."""
        if self.config.agent:
            return call, call.spec(self.spec)
        *earlier, last = call.messages
        if (
            last["role"] == "user"
            and all(each["role"] == "system" for each in earlier)
            and self._is_bare(last["content"])
        ):
            last = self.columns.messages(self.row_of(last["content"]))[-1]
        call = replace(call, messages=self._with_system([*earlier, last]))
        spec = call.spec(self.spec)
        if call.tools or call.schema or call.is_free:
            spec = replace(spec, max_text_tokens=max(spec.max_text_tokens, FREE_REPLY_TOKENS))
        return call, spec

    def _is_bare(self, text: str) -> bool:
        """Say whether it is a column's value, and not yet the prompt that the run would make of it."""
        columns = self.columns
        if len(columns.shown) != 1 or not text.strip() or not (columns.template or columns.labels) or as_chat(text):
            return False
        around = PLACEHOLDER.split(columns.template or "")
        return not (columns.template and text.startswith(around[0]) and text.endswith(around[-1]))

    def _with_system(self, messages: Sequence[Message]) -> list[Message]:
        return [*([] if messages[0]["role"] == "system" else self.system), *messages]


def prompting_of(folder: RunFolder, config: Mapping[str, Any], *, plays: bool) -> Prompting:
    """Read a run's prompting, and with `plays` its tools or its agent. The caller must trust the `code_needed`."""
    record = folder.record()
    if record.kind != "train":
        raise RewardLabError(f"{folder.name} is no training run, so it has no model.")
    settings = RunConfig.parse(config)
    tasks = stored_tasks(folder) if (folder / names.TASKS).exists() else None
    if tasks and _has_rows(folder):
        needs_code = plays and bool(settings.tools or settings.agent)
        factory = ungraded_factory(settings, tasks, with_code=needs_code)
        return Prompting(folder, settings, factory.spec, tasks, factory if needs_code else None)
    fields = (record.reply_format or reply_format_of(spec_of(env_of(folder, config)))).model_dump()
    adaptation = Adaptation(replies=fields.pop("replies"))
    return Prompting(
        folder, settings, EnvSpec(record.env_id, fallback_action={}, adaptation=adaptation, **fields), tasks
    )
