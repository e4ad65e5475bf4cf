"""The token of a kubeconfig's `oidc` auth-provider."""

import base64
import json
import ssl
import time
from collections.abc import Mapping
from typing import Any

import aiohttp
from kubernetes_asyncio.config.openid import OpenIDRequestor

from lbsync.kube.kubeconfig import Unusable

_EXPIRY_MARGIN = 10


class _VerifyingRequestor(OpenIDRequestor):
    """The library's own sends the refresh token without checking the issuer's certificate."""

    def _get_connector(self) -> aiohttp.TCPConnector:
        assert self._ssl_ca_cert
        return aiohttp.TCPConnector(ssl=self._ssl_ca_cert)


async def id_token(config: Mapping[str, Any]) -> str:
    """The saved token while it lasts, and then a new one. The kubeconfig is never written."""
    saved: str = config.get("id-token", "")
    if saved and _expiry(saved) > time.time() + _EXPIRY_MARGIN:
        return saved
    if not all(config.get(name) for name in ("refresh-token", "client-id", "idp-issuer-url")):
        raise Unusable("its OIDC token has expired, and it has no refresh-token, client-id or idp-issuer-url")
    authority = base64.b64decode(config.get("idp-certificate-authority-data", "")).decode() or None
    tls = ssl.create_default_context(cafile=config.get("idp-certificate-authority") or None, cadata=authority)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    issuer = config["idp-issuer-url"]
    requestor = _VerifyingRequestor(config["client-id"], config.get("client-secret", ""), issuer, tls)
    return str((await requestor.refresh_token(config["refresh-token"]))["id_token"])


def _expiry(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")).get("exp", "inf"))
    except (ValueError, IndexError):
        raise Unusable("its OIDC id-token is not a JWT") from None
