"""A local model as a policy: it joins the chat format, the grammar and the sampler."""

import datetime
from collections.abc import Sequence

from rewardlab.config import Mode
from rewardlab.envs.prompts import Message
from rewardlab.model.loading import LoadedModel
from rewardlab.rollout.policy import Reply, Turn
from rewardlab.sampling.chat import ChatFormat, Prompt
from rewardlab.sampling.distribution import Picker
from rewardlab.sampling.grammar import Grammars
from rewardlab.sampling.sample import Request, Sampler
from rewardlab.sampling.samplers import new_sampler


class ModelPolicy:
    def __init__(
        self,
        loaded: LoadedModel,
        mode: Mode = "turns",
        temperature: float = 1.0,
        max_tokens: int | None = None,
        today: datetime.date | None = None,
    ) -> None:
        self.loaded, self.mode, self.temperature, self._max_tokens = loaded, mode, temperature, max_tokens
        named = loaded.model.generation_config.eos_token_id
        named = named if isinstance(named, list) else [named]
        self.chat = ChatFormat(loaded.tokenizer, named, loaded.network.context_length, today or datetime.date.today())
        self._grammars = Grammars(loaded.tokenizer, loaded.network.vocabulary)

    def request(self, turn: Turn, prompt: Prompt) -> Request:
        room = self.loaded.network.context_length - len(prompt.tokens)
        if turn.in_free_text:
            return Request(prompt.tokens, None, min(self._max_tokens or turn.spec.max_text_tokens, room), turn.rng)
        return Request(prompt.tokens, self._grammars[turn.reply_schema], min(self._max_tokens or room, room), turn.rng)

    def stream(self) -> "_ModelStream":
        return _ModelStream(self)


class _ModelStream:
    """Its samplers, and so their memory, last as long as it does."""

    def __init__(self, policy: ModelPolicy) -> None:
        self._policy, self.capacity = policy, policy.loaded.hardware.most_rows
        self._pick = Picker(policy.loaded.network, policy.chat.stop_tokens, policy.temperature)
        self._samplers: dict[bool, Sampler] = {}
        self._asked: dict[Request, tuple[int, str, Sequence[Message]]] = {}

    def ask(self, turn: Turn) -> None:
        prompt = self._policy.chat.prompt(messages := turn.messages(list_actions=False))
        request = self._policy.request(turn, prompt)
        if (constrained := request.constraint is not None) not in self._samplers:
            self._samplers[constrained] = new_sampler(self._policy.loaded, self._pick, constrained=constrained)
        self._samplers[constrained].submit(request)
        self._asked[request] = turn.index, prompt.text, messages

    def advance(self) -> list[tuple[int, Reply]]:
        replies = []
        for sampler in self._samplers.values():
            for request, sample in sampler.step():
                index, prompt, messages = self._asked.pop(request)
                text = self._policy.chat.text(sample.reply)
                replies.append((index, Reply(prompt, text, messages, sample, cut=sample.stop == "length")))
        return replies
