"""A local model as a policy: it joins the chat format, the grammar and the sampler."""

import copy
import datetime
import functools
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rewardlab.config import COLDEST, Mode
from rewardlab.envs.contract import EnvSpec, Message
from rewardlab.model.loading import LoadedModel
from rewardlab.rollout.policy import Reply, Turn
from rewardlab.sampling.chat import ChatFormat, Prompt, PromptTooLong
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import Grammar, Grammars, ListedGrammar, TokenIds
from rewardlab.sampling.phases import AfterReasoning, CallGrammar, Reasoning
from rewardlab.sampling.sample import Request, Sampler
from rewardlab.sampling.samplers import new_sampler

if TYPE_CHECKING:
    from rewardlab.sampling.rollout_server import RolloutServer

SERVER_ROWS = 512  # replies under way on a rollout server
KEPT_PROMPTS = 256  # without a history, the same ones come again and again


class ModelPolicy:
    def __init__(
        self,
        loaded: LoadedModel,
        mode: Mode = "turns",
        temperature: float = 1.0,
        max_tokens: int | None = None,
        today: datetime.date | None = None,
        thinking: int | None = None,
        *,
        constrained: bool = True,
    ) -> None:
        self.loaded, self.mode, self.temperature, self._max_tokens = loaded, mode, temperature, max_tokens
        named = loaded.model.generation_config.eos_token_id
        named = named if isinstance(named, list) else [named]
        self.chat = ChatFormat(loaded.tokenizer, named, loaded.network.context_length, today or datetime.date.today())
        self.thinking = self.chat.thinking_tokens(thinking)
        self._grammars = Grammars(loaded.tokenizer, loaded.network.vocabulary)
        self._one_of = functools.lru_cache(maxsize=4)(self._listed_replies)
        self._may_constrain = constrained
        self.exploration = 0.0
        self.server: Callable[[], RolloutServer] | None = None  # gives one that has the present weights
        self._examples: Sequence[Message] = ()
        self._rendered = functools.lru_cache(maxsize=KEPT_PROMPTS)(self._render)

    def _with(self, **attributes: Any) -> "ModelPolicy":
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def decoding(self, *, constrained: bool, max_tokens: int | None = None) -> "ModelPolicy":
        """Give the same model and prompts, with or without constraints."""
        return self._with(_may_constrain=constrained, _max_tokens=max_tokens or self._max_tokens)

    def exploring(self, share: float) -> "ModelPolicy":
        return self._with(exploration=share)

    def at_temperature(self, temperature: float) -> "ModelPolicy":
        return self._with(temperature=temperature)

    def with_examples(self, examples: Sequence[Message]) -> "ModelPolicy":
        """Give the same model, with these messages after the system message of each prompt."""
        return self._with(_examples=examples)

    def on_server(self, server: Callable[[], "RolloutServer"] | None) -> "ModelPolicy":
        return self._with(server=server)

    @property
    def training_temperature(self) -> float:
        """Greedy decoding has no gradient, and only SFT may have it."""
        return self.temperature if self.temperature >= COLDEST else 1.0

    def constrains(self, spec: EnvSpec) -> bool:
        """Say whether a constraint shapes its replies in this environment at all."""
        is_free = spec.text_field or (spec.adaptation.reply_tool and self.chat.calls_tools)
        return self._may_constrain and (spec.adaptation.constrains_text or not is_free)

    def calls_natively(self, turn: Turn) -> bool:
        return bool(turn.tools) and self.chat.calls_tools

    def prompt(self, turn: Turn, *, thinking: bool) -> Prompt:
        native = self.calls_natively(turn)
        messages = turn.messages(list_actions=False, native_tools=native)
        first = int(messages[0]["role"] == "system")
        messages[first:first] = self._examples
        if native or turn.spec.needs_history or turn.call:
            return self.chat.prompt(messages, turn.tools if native else (), thinking=thinking, whole=bool(turn.call))
        return self._rendered(json.dumps(messages), thinking)

    def _render(self, messages: str, thinking: bool) -> Prompt:
        return self.chat.prompt(json.loads(messages), thinking=thinking)

    def request(self, turn: Turn, prompt: Prompt) -> Request:
        room = self.loaded.network.context_length - len(prompt.tokens)
        constraint = self._constraint(turn)
        limit = self._max_tokens or (
            room if constraint and not turn.spec.adaptation.reply_schema else turn.spec.max_text_tokens
        )
        if call := turn.call:
            is_bounded = constraint and not (turn.spec.adaptation.reply_schema or call.tools)
            limit = call.max_tokens or (limit if is_bounded else self._max_tokens or turn.spec.max_text_tokens)
        if prompt.reasoning:
            opening, closing, after = map(self.chat.tokens, prompt.reasoning)
            budget = min(self.thinking, room - min(limit, room // 2))  # the answer keeps its room
            reasoning = Reasoning(budget, self._not_ending, opening, closing, after, self.chat.closes_reasoning)
            constraint = AfterReasoning(reasoning, constraint)
            limit += reasoning.most_tokens
        temperature = self.temperature if not call or call.temperature is None else call.temperature
        watch = functools.partial(self._watch, turn, prompt) if turn.on_text or (call and call.stop) else None
        return Request(prompt.tokens, constraint, min(limit, room), turn.rng, temperature, watch)

    def _watch(self, turn: Turn, prompt: Prompt, reply: list[int]) -> bool:
        text = self.chat.as_written(prompt, reply)
        kept = turn.call.up_to_stop(text) if turn.call else text
        return bool(turn.on_text and turn.on_text(kept)) or kept != text

    def is_predictable(self, request: Request) -> bool:
        """Whether many of its tokens will be the same as in other replies."""
        return request.constraint is not None or not self._may_constrain

    def sampler(self, pick: TokenSampler, *, constrained: bool) -> Sampler:
        return new_sampler(self.loaded, pick, constrained=constrained, server=self.server() if self.server else None)

    def stream(self, *, obeys_calls: bool = False) -> "_ModelStream":
        """With `obeys_calls`, a request to the API may set its own temperature."""
        return _ModelStream(self, None if obeys_calls else self.temperature)

    def _constraint(self, turn: Turn) -> Grammar | None:
        """A model that may answer in plain words, or whose calls hold no JSON, writes its calls freely."""
        if not self._may_constrain:
            return None
        if turn.in_free_text and (schema := turn.spec.adaptation.reply_schema):
            return self._grammars[schema]
        if turn.in_free_text:
            replies = turn.spec.adaptation.replies
            return self._one_of(replies) if replies and self.chat.stop_tokens else None
        if not self.calls_natively(turn):
            return self._grammars[turn.reply_schema]
        if turn.spec.adaptation.reply_tool or not (frame := self.chat.call_frame):
            return None
        heads = {tool.name: self.chat.tokens(frame.before_name + tool.name + frame.after_name) for tool in turn.tools}
        arguments = {tool.name: self._grammars[tool.parameters] for tool in turn.tools}
        return CallGrammar(heads, arguments, self.chat.tokens(frame.after_arguments))

    def _listed_replies(self, replies: tuple[str, ...]) -> Grammar:
        return ListedGrammar(replies, [self.chat.reply_tokens(reply) for reply in replies])

    @functools.cached_property
    def _not_ending(self) -> TokenIds:
        return np.setdiff1d(np.arange(self.loaded.network.vocabulary), self.chat.stop_tokens)


class _ModelStream:
    """Its samplers, and so their memory, last as long as it does."""

    def __init__(self, policy: ModelPolicy, temperature: float | None) -> None:
        self._policy = policy
        self.capacity = SERVER_ROWS if policy.server else policy.loaded.hardware.most_rows
        self._pick = TokenSampler(policy.loaded.network, policy.chat.stop_tokens, temperature, policy.exploration)
        self._samplers: dict[bool, Sampler] = {}
        self._asked: dict[Request, tuple[Turn, Prompt]] = {}
        self._refused: list[tuple[int, Reply]] = []

    def ask(self, turn: Turn) -> None:
        try:
            prompt = self._policy.prompt(turn, thinking=bool(self._policy.thinking))
        except PromptTooLong as error:
            self._refused.append((turn.index, Reply("", "", error=str(error))))
            return
        request = self._policy.request(turn, prompt)
        constrained = self._policy.is_predictable(request) and not prompt.reasoning
        if constrained not in self._samplers:
            self._samplers[constrained] = self._policy.sampler(self._pick, constrained=constrained)
        self._samplers[constrained].submit(request)
        self._asked[request] = turn, prompt

    def advance(self) -> list[tuple[int, Reply]]:
        replies, self._refused = self._refused, []
        for sampler in self._samplers.values():
            for request, sample in sampler.step():
                turn, prompt = self._asked.pop(request)
                written = self._policy.chat.as_written(prompt, sample.reply)
                text = turn.call.up_to_stop(written) if turn.call else written
                truncated = sample.stop == "length"
                reply = Reply(prompt.text, text, prompt.messages, sample, truncated=truncated, token_ids=sample.reply)
                replies.append((turn.index, reply))
        return replies
