"""Who may do what. Every handler that spends or changes anything asks here first."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rewardlab.addresses import is_loopback
from rewardlab.envs.registry import BUILT_IN, is_built_in
from rewardlab.errors import RewardLabError, for_setting, unknown
from rewardlab.ui.sign_in import Password

_MAY_WRITE = ("admin", "write")  # roles in an organisation


@dataclass(frozen=True)
class Access:
    host: str
    space_id: str | None = None
    operators: frozenset[str] = frozenset()  # on a Space: Hub user names, in lower case
    password: Password | None = None
    on_operation: Callable[[], None] = field(default=lambda: None)

    @classmethod
    def from_environment(cls, on_operation: Callable[[], None] = lambda: None) -> "Access":
        space_id, variables = os.environ.get("SPACE_ID"), os.environ
        names = f"{variables.get('SPACE_AUTHOR_NAME', '')} {variables.get('REWARDLAB_OPERATORS', '')}"
        host = variables.get("GRADIO_SERVER_NAME") or ("0.0.0.0" if space_id else "127.0.0.1")
        operators = frozenset(names.lower().replace(",", " ").split())
        password = Password(secret) if (secret := variables.get("REWARDLAB_PASSWORD")) and not space_id else None
        return cls(host, space_id, operators, password, on_operation)

    def hub_user(self, request: Any) -> dict[str, Any]:
        """The profile of whoever is signed in with Hugging Face; empty once that has expired."""
        session = request.session if "session" in request.scope else {}
        signed_in = session.get("oauth_info") or {}
        return signed_in.get("userinfo", {}) if signed_in.get("expires_at", 0) >= time.time() else {}

    def _operates_the_space(self, user: dict[str, Any]) -> bool:
        """Whether the user is a named operator, or may write to the organisation that owns the Space."""
        owner = str(self.space_id).partition("/")[0].lower()
        roles = [
            org.get("roleInOrg")
            for org in user.get("orgs") or ()
            if str(org.get("preferred_username")).lower() == owner
        ]
        is_named = str(user.get("preferred_username", "")).lower() in self.operators
        return is_named or any(role in _MAY_WRITE for role in roles)

    def refusal(self, request: Any) -> str | None:
        """Why this request may only read, if that is so."""
        if self.space_id:
            if not self._operates_the_space(self.hub_user(request)):
                return "Only this Space's owner may do that, after signing in. Duplicate the Space to train your own."
        elif self.password:
            if not self.password.was_given(request):
                return "Only an operator may do that, after signing in with the password at the top of this page."
        elif not is_loopback(self.host):
            return "This dashboard is open to the network, so it is read-only. Set REWARDLAB_PASSWORD to control it."
        elif not is_loopback(request.url.hostname or ""):
            # A web page can point a name of its own at 127.0.0.1, and so reach this server from the user's browser.
            return "Under this host name the dashboard is read-only. Open it as localhost, or set REWARDLAB_PASSWORD."
        return None

    def require_operator(self, request: Any) -> None:
        if reason := self.refusal(request.request):
            with for_setting("access"):
                raise RewardLabError(reason)
        self.on_operation()

    def check_env(self, name: str, request: Any) -> None:
        """Allow a visitor only the built-in environments, since naming any other runs code."""
        if not is_built_in(name) and self.refusal(request.request):
            with for_setting("env"):
                raise unknown("environment", name, BUILT_IN)
