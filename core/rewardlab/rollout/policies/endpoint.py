"""Any server that speaks OpenAI's chat API, as a policy."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai

from rewardlab.addresses import checked_address
from rewardlab.config import PolicySettings
from rewardlab.envs.prompts import plain_prompt
from rewardlab.errors import RewardLabError, describe
from rewardlab.files import redact
from rewardlab.rollout.policy import Reply, Turn

RETRIES = 5  # the client backs off between them, for as long as Retry-After asks
CONCURRENCY, TIMEOUT_S = 8, 120.0
_KEY_ADVICE = "Set OPENAI_API_KEY to a key that it accepts."


class EndpointPolicy:
    """No grammar holds such a model, so its prompt lists the actions."""

    def __init__(self, url: str, settings: PolicySettings) -> None:
        self.mode, self._settings = settings.mode, settings
        url = checked_address(url).removesuffix("/chat/completions")
        self._url = url if urlsplit(url).path else f"{url}/v1"
        self._client = openai.OpenAI(
            base_url=self._url,
            api_key=os.environ.get("OPENAI_API_KEY", "").strip() or "none",
            timeout=settings.timeout or TIMEOUT_S,
            max_retries=RETRIES,
        )
        self.model = self._find_model(settings.endpoint_model)

    def _find_model(self, named: str | None) -> str:
        try:
            offered = [model.id for model in self._client.with_options(max_retries=1, timeout=30).models.list()]
        except openai.APIConnectionError as error:
            raise RewardLabError(f"No endpoint answers at {self._url}. Is it running?") from error
        except openai.AuthenticationError as error:
            raise RewardLabError(f"{self._url} refused the key. {_KEY_ADVICE}") from error
        except (openai.APIError, AttributeError, TypeError, ValueError):  # not every server lists its models
            offered = []
        if not named and len(offered) != 1:
            some = f" It offers: {', '.join(offered[:10])}." if offered else ""
            raise RewardLabError(f"Say which model {self._url} should use, with --endpoint-model.{some}")
        return named or offered[0]

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        pool = ThreadPoolExecutor(self._settings.concurrency or CONCURRENCY)
        try:
            return list(pool.map(self._ask, turns))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, turn: Turn) -> Reply:
        """A failure that would recur in every episode ends the job. Any other loses this episode."""
        messages = turn.messages(list_actions=True)
        prompt, limit = plain_prompt(messages), self._settings.max_tokens
        try:
            answer = self._client.chat.completions.create(
                model=self.model,
                messages=messages,
                temperature=self._settings.temperature,
                **({"max_tokens": limit} if limit else {}),
            )
            first = answer.choices[0]
            return Reply(prompt, redact(first.message.content or ""), messages, cut=first.finish_reason == "length")
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise RewardLabError(f"{self._url} refused the key. {_KEY_ADVICE}") from error
        except openai.NotFoundError as error:
            raise RewardLabError(f"{self._url} has no chat API, or no model named {self.model!r}.") from error
        except openai.APITimeoutError:
            problem = f"timed out after {self._client.timeout:g} s, at each try"
        except openai.APIStatusError as error:
            problem = f"answered {error.status_code} ({redact(str(error.body))[:300]})"
        except openai.APIError as error:
            problem = f"failed ({describe(error)})"
        except (AttributeError, IndexError, TypeError, ValueError):
            problem = "answered with no chat completion"
        return Reply(prompt, "", messages, error=redact(f"The endpoint {problem}."))
