"""Access tokens, from the one kind of credential that the operator chose."""

import asyncio
import json
import re
from datetime import UTC
from functools import partial
from time import time
from typing import Any

import requests
from google.auth import compute_engine, identity_pool
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import Request
from google.oauth2 import service_account

from lbsync.provider import ConfigError, Options, ProviderError
from lbsync_providers._kit.files import read_token

_KINDS = ("metadata", "external-account", "service-account", "token-file")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_FILE_KINDS: dict[str, Any] = {
    "service-account": service_account.Credentials.from_service_account_info,
    "external-account": identity_pool.Credentials.from_info,
}


class Credentials:
    def __init__(self, options: Options) -> None:
        options.required("credentials", "|".join(_KINDS))
        self._kind = options.choice("credentials", _KINDS, "")
        self._file = "" if self._kind == "metadata" else options.required("credentials-file", "PATH")

    async def log_in(self) -> tuple[str, float]:
        if self._kind == "token-file":
            return read_token("gcp", self._file, "the credentials-file"), 0
        fresh = await asyncio.to_thread(self._refreshed)
        return str(fresh.token), fresh.expiry.replace(tzinfo=UTC).timestamp() - time() if fresh.expiry else 0

    def _refreshed(self) -> Any:
        """The library's messages may quote a key or a reply, so none is passed on."""
        credentials = self._load()
        try:
            with requests.Session() as session:
                session.trust_env = self._kind != "metadata"  # a proxy cannot reach the metadata server
                session.hooks["response"].append(self._check)
                credentials.refresh(partial(Request(session), timeout=10))
        except (GoogleAuthError, OSError, ValueError, LookupError, TypeError) as error:
            if isinstance(error, TransportError) or isinstance(error.__cause__, TransportError):
                raise ProviderError(
                    f"gcp: credentials={self._kind}: cannot reach the token service"
                ) from None
            raise ConfigError(
                f"gcp: credentials={self._kind} gave no token ({type(error).__name__}); "
                "check the token service, and any file that the credentials-file names"
            ) from None
        return credentials

    def _load(self) -> Any:
        if self._kind == "metadata":
            return compute_engine.Credentials(universe_domain="googleapis.com")  # type: ignore[no-untyped-call]
        text, wanted = read_token("gcp", self._file, "the credentials-file"), self._kind.replace("-", "_")
        try:
            if (info := json.loads(text))["type"] == wanted:
                return _FILE_KINDS[self._kind](info, scopes=_SCOPES)
        except (GoogleAuthError, ValueError, LookupError, TypeError, AttributeError):
            pass
        raise ConfigError(f'gcp: the credentials-file is not a complete JSON file with "type": "{wanted}"')

    def _check(self, reply: requests.Response, **_: object) -> None:
        """Raising lbsync's errors skips the library's retries: the engine has its own."""
        if not reply.ok:
            code = re.search('"error": ?"([a-z_]{1,40})"', reply.text)
            why = f"HTTP {reply.status_code}" + (f" ({code[1]})" if code else "")
            kind = ProviderError if reply.status_code >= 500 or reply.status_code == 429 else ConfigError
            raise kind(f"gcp: credentials={self._kind}: the token service answered {why}")
