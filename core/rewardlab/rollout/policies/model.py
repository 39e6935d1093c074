"""Batched sampling that follows the action schema."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor

from rewardlab.config import Mode
from rewardlab.envs.prompts import Message, plain_prompt
from rewardlab.errors import RewardLabError
from rewardlab.model.loading import LoadedModel
from rewardlab.model.scorers import Query
from rewardlab.rollout.loop import Reply, Turn
from rewardlab.sampling.grammar import Grammars
from rewardlab.sampling.sample import Sample, log_distributions

MAX_REPLY_TOKENS = 1024


class ModelPolicy:
    def __init__(self, loaded: LoadedModel, mode: Mode = "turns", temperature: float = 1.0) -> None:
        self.loaded, self.mode, self.temperature = loaded, mode, temperature
        self._grammars = Grammars(loaded.tokenizer, loaded.stop_tokens)

    @torch.no_grad()
    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        """Write all replies together. Forced tokens cost no round of their own."""
        messages = [turn.messages(list_actions=False) for turn in turns]
        prompts, samples = zip(*map(self._begin, messages), strict=True)
        cursors = [self._grammars[turn.reply_schema].start() for turn in turns]
        writing = list(range(len(turns)))
        while True:
            allowed = {row: samples[row].extend_while_forced(cursors[row]) for row in writing}
            writing = [row for row in writing if len(allowed[row]) and self._has_room(samples[row])]
            if not writing:
                break
            queries = [Query(samples[row].tokens, [len(samples[row].tokens) - 1]) for row in writing]
            ask = functools.partial(self._distributions, queries, [allowed[row] for row in writing])
            log_probabilities, columns = self.loaded.memory.fit(ask)
            if log_probabilities.isnan().any():
                raise RewardLabError("The model's output is not finite. Try a lower learning rate.")
            for row, distribution in zip(writing, log_probabilities.cpu().numpy(), strict=True):
                cumulative = np.cumsum(np.exp(distribution), dtype=np.float64)
                column = np.searchsorted(cumulative, turns[row].rng.random() * cumulative[-1], side="right")
                samples[row].choose(cursors[row], int(columns[column]), allowed[row], float(distribution[column]))
        return [
            Reply(prompt, self.loaded.tokenizer.decode(sample.reply, skip_special_tokens=True), asked, sample)
            for prompt, asked, sample in zip(prompts, messages, samples, strict=True)
        ]

    def demonstration(self, turn: Turn, answer: Any) -> Sample | None:
        """The sample in which the model would have given `answer`, if its grammar allows that."""
        grammar = self._grammars[turn.reply_schema]
        if (tokens := grammar.encode(answer[turn.spec.text_field] if turn.in_free_text else answer)) is None:
            return None
        (_, sample), cursor = self._begin(turn.messages(list_actions=False)), grammar.start()
        while len(allowed := sample.extend_while_forced(cursor)):
            sample.choose(cursor, tokens[len(sample.tokens) - sample.prompt_length], allowed)
        return sample

    def score(self, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
        """For every choice in `samples`, its log-probability and the entropy there, under today's weights."""
        allowed = [choice.allowed for sample in samples for choice in sample.choices]
        log_probabilities, columns = self._distributions([sample.query for sample in samples], allowed)
        chosen = np.searchsorted(columns, [s.tokens[choice.index] for s in samples for choice in s.choices])
        finite = log_probabilities.masked_fill(log_probabilities.isneginf(), 0.0)
        entropy = -(log_probabilities.exp() * finite).sum(-1)
        return log_probabilities[range(len(chosen)), chosen.tolist()], entropy

    def token_probabilities(self, sample: Sample) -> list[tuple[str, float | None]]:
        """Each reply token's text and probability, which is None where the grammar forced it."""
        chosen = {choice.index: round(float(np.exp(choice.log_probability)), 4) for choice in sample.choices}
        return [
            (self.loaded.tokenizer.decode([sample.tokens[index]]), chosen.get(index))
            for index in range(sample.prompt_length, len(sample.tokens))
        ]

    def _distributions(self, queries: Sequence[Query], allowed: Sequence[Any]) -> tuple[Tensor, Any]:
        device = torch.device(self.loaded.hardware.device)
        return log_distributions(self.loaded.scorer, queries, allowed, self.temperature, device)

    def _has_room(self, sample: Sample) -> bool:
        return len(sample.tokens) < min(sample.prompt_length + MAX_REPLY_TOKENS, self.loaded.context_length)

    def _begin(self, messages: list[Message]) -> tuple[str, Sample]:
        """A history that outgrows the model loses its oldest turns; the first, which sets the task, goes last."""
        tokenizer, context = self.loaded.tokenizer, self.loaded.context_length
        while True:
            prompt = self._render(messages)
            tokens = tokenizer.encode(prompt, add_special_tokens=not tokenizer.chat_template)
            earlier_turns = (len(messages) - 2) // 2
            if len(tokens) <= context - min(context // 4, MAX_REPLY_TOKENS) or not earlier_turns:
                break
            kept = 3 if earlier_turns > 1 else 1
            messages = messages[:kept] + messages[kept + 2 * max(1, earlier_turns // 4) :]
        if len(tokens) >= context:
            raise RewardLabError(f"A prompt has {len(tokens)} tokens, but the model reads at most {context}.")
        return prompt, Sample(tokens, len(tokens))

    def _render(self, messages: list[Message]) -> str:
        tokenizer = self.loaded.tokenizer
        if not tokenizer.chat_template:
            return plain_prompt(messages)
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        try:
            return str(tokenizer.apply_chat_template(messages, **options))
        except TemplateError:  # some templates refuse a system message
            system, first, *rest = messages
            merged = {"role": "user", "content": f"{system['content']}\n\n{first['content']}"}
            return str(tokenizer.apply_chat_template([merged, *rest], **options))
