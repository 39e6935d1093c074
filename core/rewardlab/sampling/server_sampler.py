"""Sampling on a rollout server, with the constraint kept here, so that it is the very one that training scores.

Among few options the server gives the whole distribution, and the draw is ours: a group's replies share the request,
and can explore. Elsewhere the server writes freely, and its tokens are taken for as long as the constraint allows them.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from rewardlab.config import COLDEST
from rewardlab.errors import RewardLabError
from rewardlab.sampling.distribution import TokenSampler
from rewardlab.sampling.grammar import has_few_options
from rewardlab.sampling.rollout_server import MOST_ALLOWED, MOST_LOGPROBS, RolloutServer, ServerAway
from rewardlab.sampling.sample import Draft, Request, Sample

REQUESTS_AT_ONCE = 256
CONSTRAINED_RUN = 32  # tokens that are asked for at once under a constraint, which may refuse the rest
MOST_FAILURES = 5  # of one reply, with a server that answers in between
KEPT_TOKENS = 2**22  # of the places whose distributions are remembered


class ServerSampler:
    def __init__(self, server: RolloutServer, pick: TokenSampler, vocabulary: int) -> None:
        self._server, self._pick, self._vocabulary = server, pick, vocabulary
        self._pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._waiting: dict[Future[Any], list[Draft]] = defaultdict(list)
        self._distributions: dict[tuple[tuple[int, ...], bytes], Future[Any]] = {}  # by place and options
        self._kept = 0
        self._failures: Counter[Draft] = Counter()
        self._finished: list[Draft] = []

    def __del__(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, request: Request) -> None:
        self._advance(Draft(request))

    def step(self) -> list[tuple[Request, Sample]]:
        for future in wait(self._waiting, 0.1, FIRST_COMPLETED).done:
            drafts = self._waiting.pop(future)
            try:
                answer = future.result()
            except ServerAway as error:
                self._ask_again(drafts, error)
                continue
            if isinstance(answer, dict):
                self._draw(drafts, answer)
            else:
                self._take(drafts[0], answer)
        finished, self._finished = self._finished, []
        return [(draft.request, draft.sample) for draft in finished]

    def _advance(self, draft: Draft) -> None:
        if draft.sample.stop:
            self._finished.append(draft)
            return
        tokens = tuple(draft.sample.tokens)
        if draft.allowed is not None and has_few_options(draft.allowed):
            future = self._distribution(tokens, draft.allowed)
        else:
            room = draft.limit - len(tokens)
            count = room if draft.allowed is None else min(room, CONSTRAINED_RUN)
            wanted = self._pick.temperature_for(draft.request.temperature)
            temperature = wanted if wanted >= COLDEST else 0
            seed = int(draft.uniform * 2**31)
            stop_tokens = self._pick.stop_tokens
            future = self._pool.submit(self._server.continuation, tokens, count, temperature, stop_tokens, seed)
        self._waiting[future].append(draft)

    def _distribution(self, tokens: tuple[int, ...], allowed: Any) -> Future[Any]:
        if self._kept > KEPT_TOKENS:
            self._distributions, self._kept = {}, 0
        if (key := (tokens, allowed.tobytes())) not in self._distributions:
            count = min(len(allowed), MOST_LOGPROBS)
            self._distributions[key] = self._pool.submit(self._server.distribution, tokens, allowed.tolist(), count)
            self._kept += len(tokens)
        return self._distributions[key]

    def _allows(self, draft: Draft, token: int) -> bool:
        return token < self._vocabulary if draft.allowed is None else token in draft.allowed

    def _take(self, draft: Draft, written: Sequence[tuple[int, float]]) -> None:
        """Drawing again in the place of a refused token leaves each allowed one with its constrained probability."""
        for token, logprob in written:
            length = len(draft.sample.tokens)
            if not self._allows(draft, token):
                tokens = tuple(draft.sample.tokens)
                if draft.allowed is not None and len(draft.allowed) <= MOST_ALLOWED:
                    future = self._distribution(tokens, draft.allowed)
                else:
                    future = self._pool.submit(self._server.distribution, tokens, None, MOST_LOGPROBS)
                self._waiting[future].append(draft)
                return
            draft.choose(token, logprob, token in self._pick.stop_tokens)
            if draft.sample.stop or len(draft.sample.tokens) > length + 1 or has_few_options(draft.allowed):
                break
        self._advance(draft)

    def _draw(self, drafts: Sequence[Draft], logprobs: dict[int, float]) -> None:
        first = drafts[0]
        options = {token: logprobs[token] for token in sorted(logprobs) if self._allows(first, token)}
        if not options:
            if first.allowed is None or len(first.allowed) <= MOST_ALLOWED:
                raise RewardLabError("The rollout server does not keep to the tokens that it is allowed.")
            self._waiting[self._distribution(tuple(first.sample.tokens), first.allowed[:MOST_ALLOWED])] += drafts
            return
        given = [(draft.uniform, draft.request.temperature) for draft in drafts]
        picks = self._pick.from_logprobs(options, given, explores=has_few_options(first.allowed))
        for draft, picked in zip(drafts, picks.tolist(), strict=True):
            draft.choose(*picked)
            self._advance(draft)

    def _ask_again(self, drafts: Sequence[Draft], error: ServerAway) -> None:
        self._failures.update(drafts)
        if max(self._failures[draft] for draft in drafts) > MOST_FAILURES:
            raise RewardLabError(
                f"The rollout server at {self._server.url} fails again and again ({error})."
            ) from error
        self._server.recover()
        self._distributions = {}
        for draft in drafts:
            self._advance(draft)
