"""Credentials as kubectl would use them. kubernetes_asyncio's loaders turn the chosen entries into them."""

import asyncio
import base64
import logging
import math
import os
import ssl
import time
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from msgspec import Struct

from lbsync.kube.access import Access
from lbsync.kube.exec_plugin import run_plugin
from lbsync.kube.kubeconfig import Cluster, Unusable, User, kubeconfig_paths, read_context
from lbsync.kube.oidc import id_token
from lbsync.util.errors import InputError

Headers = list[tuple[str, str]]
_AUTH_PROVIDER_TIMEOUT = 60
# The loaders log their failures as well as raising them, and may quote a credential in doing so.
logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


class Credentials(Struct, frozen=True):
    server: str
    headers: Headers
    """Who is asking: the token, and whom it impersonates."""
    tls: ssl.SSLContext
    tls_name: str | None
    proxy: str | None
    lifetime: float
    """Seconds from loading until they expire; infinite if that is not known."""


async def load_credentials(access: Access) -> Credentials:
    """Reads everything afresh, so it also picks up a rotated token or runs an exec plugin again."""
    paths = kubeconfig_paths(access)
    loaded = Configuration()
    source = f"kubeconfig {os.pathsep.join(paths)}" if paths else "the in-cluster service account"
    try:
        headers: Headers = []
        lifetime = math.inf
        if paths:
            cluster, user = read_context(paths, access.context)
            headers = _impersonation(user)
            lifetime = await _run_plugin_if_needed(cluster, user)
            async with asyncio.timeout(_AUTH_PROVIDER_TIMEOUT):
                await _load(cluster, user, loaded)
        else:
            load_incluster_config(loaded, try_refresh_token=False)
        server = loaded.host or ""
        if urlsplit(server).scheme not in ("http", "https") or "@" in server:
            raise Unusable("its server must be a URL like https://HOST:6443, with no password")
        if authorization := loaded.api_key.get("BearerToken", "").strip():
            if not (authorization.isascii() and authorization.isprintable()):
                raise Unusable("its token must be one line of ASCII")
            headers.append(("Authorization", authorization))
        proxy = _checked_proxy(loaded.proxy or proxy_from_environment(server))
        return Credentials(server, headers, _tls(loaded), loaded.tls_server_name, proxy, lifetime)
    except Exception as error:  # the loaders raise whatever a malformed file happens to cause
        raise InputError(f"cannot use {source}: {_cause(error)}") from None


def proxy_from_environment(server: str) -> str | None:
    """As kubectl reads it. Unlike Python's own rules, loopback is never proxied and NO_PROXY takes CIDRs."""
    url, proxies = urlsplit(server), getproxies_environment()
    if url.hostname == "localhost" or proxy_bypass(url.netloc):
        return None
    for exempt in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(exempt.strip(), strict=False):
                return None
    proxy = proxies.get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _checked_proxy(proxy: str | None) -> str | None:
    if proxy and (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        kind = scheme if scheme.startswith("socks") else "kind of"
        raise Unusable(f"lbsync cannot use its {kind} proxy; name an http:// or https:// one instead")
    return proxy


def _impersonation(user: User) -> Headers:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not (user.as_user or headers):
        return []
    if not user.as_user.strip():  # the API server would take a blank name for no impersonation
        raise Unusable("its user has as-uid, as-groups or as-user-extra, or a blank as, but names nobody")
    headers.append(("Impersonate-User", user.as_user))
    if not all(value.isprintable() for _, value in headers):
        raise Unusable("whom its user impersonates must be one line of text")
    return headers


async def _run_plugin_if_needed(cluster: Cluster, user: User) -> float:
    """Puts what the plugin issues into `user`, and returns its lifetime. Saved credentials come first."""
    plugin, user.exec = user.exec, None
    saved = user.token, user.token_file, user.username, user.client_certificate, user.client_certificate_data
    if plugin is None or any(saved):
        return math.inf
    issued = await run_plugin(plugin, cluster)
    user.token = issued.token or ""
    user.client_certificate_data = base64.b64encode((issued.client_certificate_data or "").encode()).decode()
    user.client_key_data = base64.b64encode((issued.client_key_data or "").encode()).decode()
    expiry = issued.expiration_timestamp
    return expiry.timestamp() - time.time() if expiry else math.inf


async def _load(cluster: Cluster, user: User, loaded: Configuration) -> None:
    if user.token_file:
        if not user.token or os.path.exists(user.token_file):  # a token only stands in for a missing file
            user.token = Path(user.token_file).read_text().strip() or user.token
        user.token_file = ""
    if provider := user.auth_provider:
        if not user.token and provider.name == "oidc":
            user.token = await id_token(provider.config)
        if user.token:
            user.auth_provider = None
        elif provider.name != "gcp":
            raise Unusable(f"its auth-provider {provider.name!r} is not supported; use an exec plugin")
    chosen = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": msgspec.to_builtins(cluster)}],
        "users": [{"name": "chosen", "user": msgspec.to_builtins(user)}],
    }
    await KubeConfigLoader(chosen).load_and_set(loaded)


def _tls(loaded: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack the extensions that it demands
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA may be the anchor
    if loaded.cert_file:
        tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    if not loaded.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _cause(error: Exception) -> str:
    """The library's messages can quote a whole user entry, token included, so no braces get through."""
    if isinstance(error, TimeoutError):
        return f"its auth-provider did not answer in {_AUTH_PROVIDER_TIMEOUT} s"
    if isinstance(error, Unusable | ConfigException | OSError):
        return " ".join(str(error).partition("{")[0].split())
    return "it is not laid out as a kubeconfig"
