"""The URLs of servers, as people type them."""

import ipaddress
import re
from urllib.parse import urlsplit

from rewardlab.errors import RewardLabError


def is_address(name: str) -> bool:
    return (
        re.match(r"(?i)(https?|wss?)://|([\w.-]+|\[[\da-f:]+\]):\d+(/|$)|[\w-]+\.hf\.space(/|$)", name.strip())
        is not None
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def checked_address(name: str) -> str:
    """Give the URL with http or https, and no final slash. It goes into run.json, so it may hold no secret."""
    url = re.sub(r"(?i)^ws", "http", name.strip()) if "://" in name else name.strip()
    if "://" not in url:
        url = f"https://{url}" if ".hf.space" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("it names no server")
    except ValueError as error:
        raise RewardLabError(f"The URL cannot be read: {error}.") from error
    if parts.username or parts.password or parts.query:
        raise RewardLabError("A URL is stored with the run, so it may hold no password and nothing after a '?'.")
    return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")
