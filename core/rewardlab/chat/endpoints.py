"""Reaching a server that speaks OpenAI's chat API. A key goes only to the host that it was given for."""

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
import openai

from rewardlab.addresses import checked_address
from rewardlab.errors import RewardLabError
from rewardlab.redaction import redact, remember

OPENAI, HUB_ROUTER = "https://api.openai.com", "https://router.huggingface.co"
NO_KEY = "none"  # the client insists on one
RETRIES = 5  # the client backs off between them, for as long as Retry-After asks
# Unless told otherwise, vLLM and SGLang sample by the model's generation config, and a local model does not.
PLAIN_SAMPLING = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
_NO_CREDIT = re.compile(r"(?i)insufficient_quota|billing|credits?\b")


class _Anonymous(openai.OpenAI):
    """The client also reads an organisation, a project and further headers from the environment."""

    @property
    def default_headers(self) -> dict[str, Any]:
        plain = ("accept", "content-type", "user-agent")
        return {name: value for name, value in super().default_headers.items() if name.lower() in plain}


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url.strip())
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def _is_openai_keys_host(url: str) -> bool:
    try:
        return _origin(url) == _origin(os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI)
    except ValueError:
        return False


def client_for(url: str, key: str | None = None, **settings: Any) -> Any:
    if _is_openai_keys_host(url) and not key:
        return openai.OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "").strip() or NO_KEY, **settings)
    token = key or (huggingface_hub.get_token() if _origin(url) == _origin(HUB_ROUTER) else None)
    if token:
        remember(token)
    return _Anonymous(base_url=url, api_key=token or NO_KEY, admin_api_key="", **settings)


def key_advice(url: str) -> str:
    if _is_openai_keys_host(url):
        return "Set OPENAI_API_KEY to a key that it accepts."
    if _origin(url) == _origin(HUB_ROUTER):
        return "Set HF_TOKEN to a token that may call Inference Providers."
    return f"Set OPENAI_API_KEY, and say that it is meant for this host with OPENAI_BASE_URL={url}."


def endpoint_url(given: str) -> str:
    url = checked_address(given).removesuffix("/chat/completions")
    return url if urlsplit(url).path else f"{url}/v1"


def offered_models(client: Any, url: str) -> list[Any]:
    try:
        return list(client.with_options(max_retries=1, timeout=30).models.list())
    except openai.APIConnectionError as error:
        raise RewardLabError(f"No endpoint answers at {url}. Is it running?") from error
    except openai.AuthenticationError as error:
        raise RewardLabError(f"{url} refused the key. {key_advice(url)}") from error
    except (openai.APIError, AttributeError, TypeError, ValueError):  # not every server lists its models
        return []


def only_model(offered: Sequence[Any], url: str, setting: str) -> str:
    """Give the name of the only model on offer. `setting` is how the user would choose among several."""
    names = [str(getattr(model, "id", "")) for model in offered]
    if len(names) != 1:
        some = f" It offers: {', '.join(names[:10])}." if names else ""
        raise RewardLabError(f"Say which model {url} should use, with {setting}.{some}")
    return names[0]


def passing_problem(error: Any, url: str, model: str | None) -> str:
    """Describe an HTTP error. One that would recur at every request is raised."""
    reason = redact(str(error.body))[:300]
    if error.status_code == 402 or (error.status_code in (403, 429) and _NO_CREDIT.search(reason)):
        raise RewardLabError(f"{url} wants payment or more credit ({error.status_code}: {reason}).") from error
    if error.status_code in (401, 403):
        raise RewardLabError(f"{url} refused the key. {key_advice(url)}") from error
    if error.status_code == 404:
        raise RewardLabError(f"{url} has no chat API, or no model named {model!r}.") from error
    return f"answered {error.status_code} ({reason})"
