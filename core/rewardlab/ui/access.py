"""Who may do what. Every handler that spends or changes anything asks here first."""

import ipaddress
import os
import time
from dataclasses import dataclass
from typing import Any

from rewardlab.envs.registry import BUILT_IN, is_built_in
from rewardlab.errors import RewardLabError, blaming, unknown


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    host: str
    space_id: str | None = None
    operators: frozenset[str] = frozenset()  # on a Space: Hub user names, in lower case
    password: str | None = None

    @classmethod
    def from_environment(cls) -> "Access":
        space_id, variables = os.environ.get("SPACE_ID"), os.environ
        names = f"{variables.get('SPACE_AUTHOR_NAME', '')} {variables.get('REWARDLAB_OPERATORS', '')}"
        host = variables.get("GRADIO_SERVER_NAME") or ("0.0.0.0" if space_id else "127.0.0.1")
        operators = frozenset(names.lower().replace(",", " ").split())
        return cls(host, space_id, operators, variables.get("REWARDLAB_PASSWORD") or None)

    def refusal(self, request: Any) -> str | None:
        """Why this request may only read, if that is so."""
        if self.space_id:
            signed_in = request.session.get("oauth_info") or {} if "session" in request.scope else {}
            name = str(signed_in.get("userinfo", {}).get("preferred_username", "")).lower()
            if name not in self.operators or signed_in.get("expires_at", 0) < time.time():
                return "Only this Space's owner may do that, after signing in. Duplicate the Space to train your own."
        elif not (self.password or _is_loopback(self.host)):
            return "This dashboard is open to the network, so it is read-only. Set REWARDLAB_PASSWORD to control it."
        elif not (self.password or _is_loopback(request.url.hostname or "")):
            # A web page can point a name of its own at 127.0.0.1, and so reach this server from the user's browser.
            return "Under this host name the dashboard is read-only. Open it as localhost, or set REWARDLAB_PASSWORD."
        return None

    def require_operator(self, request: Any) -> None:
        if reason := self.refusal(request.request):
            raise RewardLabError(reason)

    def check_env(self, name: str, request: Any) -> None:
        """Naming any other environment runs code, which visitors may not do."""
        if not is_built_in(name) and self.refusal(request.request):
            with blaming("env"):
                raise unknown("environment", name, BUILT_IN)
