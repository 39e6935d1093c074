"""Which servers a machine at Hugging Face can reach."""

import ipaddress
from urllib.parse import urlsplit

from rewardlab.addresses import checked_address
from rewardlab.errors import RewardLabError

SPACE_PORTS = (80, 443, 8080)


def _is_private(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal", ".lan"))


def require_reachable(address: str, machine: str, ports: tuple[int, ...] | None = None) -> None:
    url = urlsplit(checked_address(address))
    if ports and url.port not in (None, *ports):
        raise RewardLabError(f"A {machine} can reach only ports {', '.join(map(str, ports))}, and not {url.geturl()}.")
    if _is_private(str(url.hostname)):
        raise RewardLabError(
            f"A {machine} cannot reach {url.geturl()}, which is on this machine or its network. "
            "Name the environment as file.py:Class, or serve it in public."
        )
