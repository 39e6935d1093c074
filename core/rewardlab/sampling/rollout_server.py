"""A vLLM server that samples for a run. It is sent token ids, and each version of the adapter under a new name."""

import contextlib
import math
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import openai

from rewardlab.chat.endpoints import PLAIN_SAMPLING, client_for, endpoint_url, key_advice, offered_models
from rewardlab.errors import RewardLabError
from rewardlab.redaction import redact
from rewardlab.words import duration

MOST_LOGPROBS = 200  # as many as a choice among few options has
MOST_ALLOWED = 1024  # vLLM takes no more token ids in a request
ANSWER_LIMIT_S = 1800.0
RESTART_LIMIT_S, RESTART_POLL_S = 900.0, 1.0
_ANY_TOKENS = [11, 12, 13]


class ServerAway(Exception):
    """It does not answer, or has lost the adapter, as after a restart."""


class RolloutServer:
    """A client of the server. Making one checks the server's flags."""

    def __init__(self, url: str) -> None:
        self.url = endpoint_url(url)
        self._client = client_for(self.url, timeout=ANSWER_LIMIT_S, max_retries=0)
        offered = [each for each in offered_models(self._client, self.url) if not getattr(each, "parent", None)]
        if not offered:
            raise self._fault("lists no model, so it is no vLLM server")
        self._served: str = offered[0].id  # the model, or else our adapter on it
        self.model: str = getattr(offered[0], "root", None) or self._served
        self._adapter: Path | None = None
        try:
            self._require_flags()
        except ServerAway as error:
            raise self._fault(f"fails at a trial request ({error})") from error

    def _require_flags(self) -> None:
        total = sum(map(math.exp, self.distribution(_ANY_TOKENS, _ANY_TOKENS, MOST_LOGPROBS).values()))
        if not math.isclose(total, 1, abs_tol=0.01):
            raise self._fault("gives raw log-probabilities", "--logprobs-mode processed_logprobs")
        try:
            self._client.post("/load_lora_adapter", body={}, cast_to=str)
        except openai.NotFoundError as error:
            raise self._fault(
                "takes no adapter while it runs", "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora"
            ) from error
        except openai.APIError:
            pass  # the route is there, and refuses an empty request

    def publish(self, write_adapter: Callable[[Path], None], folder: Path) -> None:
        """Have the server load a new adapter from `folder`. It caches prompts by name, so no name is used twice."""
        self.withdraw()
        self._adapter = folder.absolute() / f"rewardlab-{secrets.token_hex(8)}"
        self._served = self._adapter.name
        write_adapter(self._adapter)
        self.recover()

    def withdraw(self) -> None:
        if self._adapter:
            with contextlib.suppress(openai.APIError):
                self._client.post(
                    "/unload_lora_adapter", body={"lora_name": self._served}, cast_to=str, options={"timeout": 10}
                )
            shutil.rmtree(self._adapter, ignore_errors=True)
            self._adapter = None

    def recover(self) -> None:
        """Wait until the server answers, and see that it has the adapter."""
        give_up_at = time.monotonic() + RESTART_LIMIT_S
        while time.monotonic() < give_up_at:
            with contextlib.suppress(openai.APIError):
                if self._served not in [each.id for each in self._client.models.list(timeout=30)]:
                    self._load()
                return
            time.sleep(RESTART_POLL_S)
        raise self._fault(f"has not answered for {duration(RESTART_LIMIT_S)}. The run can be resumed")

    def _load(self) -> None:
        named = {"lora_name": self._served, "lora_path": str(self._adapter)}
        try:
            self._client.post("/load_lora_adapter", body=named, cast_to=str)
        except openai.APIStatusError as error:
            if error.status_code in (502, 503, 504):
                raise
            needs = "the run's model, --enable-lora, a --max-lora-rank as high as the run's, and access to its folder"
            raise self._fault(f"did not load the adapter ({_said(error)})", needs) from error

    def distribution(self, tokens: Sequence[int], allowed: Sequence[int] | None, count: int) -> dict[int, float]:
        """Give the log-probabilities of the `count` likeliest next tokens, at temperature 1."""
        asked = {"max_tokens": 1, "temperature": 1, "logprobs": count, "allowed_token_ids": allowed}
        (likeliest,) = self._complete(tokens, asked)["logprobs"]["top_logprobs"]
        return {int(name.removeprefix("token_id:")): logprob for name, logprob in likeliest.items()}

    def continuation(
        self, tokens: Sequence[int], count: int, temperature: float, stop_tokens: Sequence[int], seed: int
    ) -> list[tuple[int, float]]:
        """Sample up to `count` tokens freely, and give each with its log-probability."""
        asked = {"max_tokens": count, "temperature": temperature, "stop_token_ids": list(stop_tokens), "seed": seed}
        written = self._complete(tokens, asked | {"logprobs": 0})
        return list(zip(written["token_ids"], written["logprobs"]["token_logprobs"], strict=True))

    def _complete(self, tokens: Sequence[int], asked: dict[str, Any]) -> dict[str, Any]:
        as_ids = {"return_token_ids": True, "return_tokens_as_token_ids": True, "ignore_eos": True}
        body = {"model": self._served, "prompt": list(tokens), **PLAIN_SAMPLING, **as_ids, **asked}
        try:
            written = self._client.post("/completions", body=body, cast_to=object)["choices"][0]
        except openai.APIConnectionError as error:
            raise ServerAway(str(error)) from error
        except openai.APIStatusError as error:
            if error.status_code == 404 or error.status_code >= 500:
                raise ServerAway(_said(error)) from error
            raise self._refusal(error) from error
        if not (written.get("token_ids") and written.get("logprobs")):
            raise self._fault("gives no token ids, so it is not vLLM, or is an old one")
        return written

    def _refusal(self, error: Any) -> RewardLabError:
        said = _said(error)
        if error.status_code in (401, 403):
            return self._fault(f"refused the key. {key_advice(self.url).rstrip('.')}")
        if "logprobs" in said:
            return self._fault("gives too few log-probabilities", f"--max-logprobs {MOST_LOGPROBS}")
        needs = "a larger --max-model-len" if "length" in said or "max_model_len" in said else ""
        return self._fault(f"refused a request ({said})", needs)

    def _fault(self, what: str, needs: str = "") -> RewardLabError:
        advice = f"Start it with {needs}." if needs else ""
        return RewardLabError(f"The rollout server at {self.url} {what}.", advice, "rollout_server")


def _said(error: Any) -> str:
    body = error.body
    return redact(" ".join(str(body.get("message", body) if isinstance(body, dict) else body).split()))[:300]
