"""Access tokens, from the one kind of credential that the operator chose."""

import logging
import os
import re
import time
from typing import Any

from azure.core.credentials import AccessToken
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.identity.aio import ClientAssertionCredential, ClientSecretCredential, ManagedIdentityCredential

from lbsync.provider import ConfigError, ProviderError
from lbsync_providers._kit.files import read_token
from lbsync_providers.azure.options import AzureOptions

_KINDS = ("workload-identity", "managed-identity", "client-secret", "token-file")


class Credentials:
    def __init__(self, options: AzureOptions) -> None:
        self._given = given = options.given
        given.required("credentials", "|".join(_KINDS))
        self._kind = given.choice("credentials", _KINDS, "")
        self._scope = f"{options.endpoint}/.default"
        self._settings: dict[str, Any] = {
            "retry_total": 0,  # the engine has its own
            "connection_timeout": 10,
            "read_timeout": 10,
            "use_env_settings": self._kind != "managed-identity",  # a proxy cannot reach the metadata server
        }
        if self._kind in ("workload-identity", "client-secret"):
            self._settings |= {
                "tenant_id": self._setting("tenant-id", "AZURE_TENANT_ID"),
                "client_id": self._setting("client-id", "AZURE_CLIENT_ID"),
                "authority": given.text("authority") or None,
            }
        if self._kind == "workload-identity":
            self._file = self._setting("credentials-file", "AZURE_FEDERATED_TOKEN_FILE")
        elif self._kind != "managed-identity":
            self._file = given.required("credentials-file", "PATH")
        # The library logs each request, and the text of each failure, which may quote a reply.
        logging.getLogger("azure").setLevel(logging.ERROR)

    async def log_in(self) -> tuple[str, float]:
        if self._kind == "token-file":
            return self._read(), 0
        token = await self._fetch()
        return token.token, token.expires_on - time.time()

    def _setting(self, option: str, variable: str) -> str:
        found = self._given.text(option, os.environ.get(variable, "").strip())
        return found or self._given.required(option, f"VALUE, or set {variable}")

    def _read(self) -> str:
        return read_token("azure", self._file, "the credentials-file")

    async def _fetch(self) -> AccessToken:
        replies: list[Any] = []
        credential = self._make(raw_response_hook=replies.append, **self._settings)
        try:
            async with credential:
                return await credential.get_token(self._scope)
        except (AzureError, ValueError, LookupError, TypeError) as error:
            if isinstance(error.__cause__, ProviderError):
                raise error.__cause__ from None
            status = replies[-1].http_response.status_code if replies else None
            if status is None or status >= 500 or status in (408, 410, 429):
                how = f"answered HTTP {status}" if status else "cannot be reached"
                raise ProviderError(f"azure: credentials={self._kind}: the token service {how}") from None
            code = re.search(r"AADSTS\d{1,10}", str(error))  # the rest of the message may quote a secret
            why = code[0] if code else type(error).__name__
            raise ConfigError(
                f"azure: credentials={self._kind} gave no token ({why}); check tenant-id and client-id"
            ) from None

    def _make(self, **settings: Any) -> AsyncTokenCredential:
        try:
            if self._kind == "workload-identity":
                return ClientAssertionCredential(func=self._read, **settings)
            if self._kind == "client-secret":
                return ClientSecretCredential(client_secret=self._read(), **settings)
            return ManagedIdentityCredential(client_id=self._given.text("client-id") or None, **settings)
        except ValueError:
            raise ConfigError(
                f"azure: credentials={self._kind} is not valid: check tenant-id, that authority is an "
                "https URL, and that the credentials-file is not empty"
            ) from None
