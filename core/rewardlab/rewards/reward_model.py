"""The reward `hf:MODEL`: a reward model or a classifier, which lives in a worker and scores replies in batches."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardlab.chat.reasoning import strip_reasoning
from rewardlab.envs.contract import Message
from rewardlab.errors import RewardLabError, describe
from rewardlab.labels import option
from rewardlab.rewards.reward import Reward, RewardInput, Score
from rewardlab.user_code import watchdog
from rewardlab.user_code.sending import pool_for

BATCH_TOKENS = 8192
DECIMALS = 5  # later ones depend on what shares the batch


class _LoadedModel:
    def __init__(self, name: str, label: str | None, advice: str, texts: object) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._torch, self._device = torch, "cuda" if torch.cuda.is_available() else "cpu"
        source = str(Path(name).expanduser()) if os.path.isdir(Path(name).expanduser()) else name  # noqa: PTH112
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
                source,
                dtype="auto" if self._device == "cuda" else torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, ValueError) as error:
            raise RewardLabError(f"Cannot load the reward model {name} ({describe(error)}).") from error
        if loading["missing_keys"]:
            raise RewardLabError(f"{name} is no reward model or classifier: it has no trained head that gives a score.")
        self._model = model.to(self._device).eval()
        self._label = _label_number(name, model.config.id2label, label, advice)
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.unk_token or self._tokenizer.eos_token
        self._tokenizer.padding_side = "right"
        # A decoder is read at its last token that is not padding.
        self._model.config.pad_token_id = self._tokenizer.pad_token_id
        self._longest = min(self._tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 2048))
        self._waiting: list[tuple[Any, asyncio.Future[float]]] = []

    def tolerance(self) -> float:
        return 1e-3 if self._model.dtype == self._torch.float32 else 0.1

    async def score(self, chat: list[Message]) -> float:
        """Score a chat. Calls that arrive together are one batch, which the first of them to wake computes."""
        self._waiting.append((self._encoded(chat), own := asyncio.get_running_loop().create_future()))
        await asyncio.sleep(0)
        waiting, self._waiting = sorted(self._waiting, key=lambda each: -len(each[0]["input_ids"])), []
        while waiting:
            size = max(BATCH_TOKENS // max(len(waiting[0][0]["input_ids"]), 1), 1)
            batch, waiting = waiting[:size], waiting[size:]
            try:
                for (_, future), score in zip(batch, self._scores([encoded for encoded, _ in batch]), strict=True):
                    future.set_result(round(score, DECIMALS))
            except Exception as error:
                for _, future in batch:
                    future.set_exception(error)
        return await own

    def _encoded(self, chat: list[Message]) -> Any:
        """A chat model reads the chat, another reward model the request and the reply, and a classifier the reply."""
        tokenizer, limits = self._tokenizer, {"truncation": True, "max_length": self._longest}
        if tokenizer.chat_template:
            tokenizer.truncation_side = "left"
            return tokenizer(tokenizer.apply_chat_template(chat, tokenize=False), add_special_tokens=False, **limits)
        if self._label is None:
            return tokenizer("\n\n".join(each["content"] for each in chat[:-1]), chat[-1]["content"], **limits)
        return tokenizer(chat[-1]["content"] or " ", **limits)

    def _scores(self, encoded: list[Any]) -> list[float]:
        with self._torch.inference_mode():
            logits = self._model(**self._tokenizer.pad(encoded, return_tensors="pt").to(self._device)).logits.float()
        if self._label is None:
            return logits[:, 0].tolist()
        is_multi_label = self._model.config.problem_type == "multi_label_classification"
        return (logits.sigmoid() if is_multi_label else logits.softmax(-1))[:, self._label].tolist()


def _label_number(name: str, labels: dict[int, str], wanted: str | None, advice: str) -> int | None:
    """Give the output to pay, or None if there is only one. By default it is the one that is named positive."""
    if len(labels) == 1:
        return None
    by_name = {label.casefold(): number for number, label in labels.items()}
    if (number := by_name.get((wanted or "positive").casefold())) is None:
        raise RewardLabError(
            f"{name} has the labels {', '.join(labels.values())[:200]}. Name the one to pay, with {advice}."
        )
    return number


@dataclass
class RewardModel(Reward):
    model: str
    label: str | None = None
    name: str = "hf"
    is_costly = True

    def __post_init__(self) -> None:
        arguments = (self.model, self.label, option("label=NAME"))
        self._pool = pool_for(_LoadedModel, arguments, [], f"the reward model {self.model}")
        self._pool.most_workers = 1
        self.tolerance = self._pool.ask("tolerance")

    def scores(self, group: Sequence[RewardInput]) -> list[Score]:
        limit = watchdog.time_limit(is_slow=True)
        chats = [[*_asked(each), {"role": "assistant", "content": _answered(each)}] for each in group]
        return [each.result() for each in self._pool.start_all("score", chats, limit_s=limit)]


def _asked(task: RewardInput) -> Sequence[Message]:
    return task.prompt[:-1] if task.is_begun else task.prompt


def _answered(task: RewardInput) -> str:
    return strip_reasoning(task.readings[-1]).strip()
