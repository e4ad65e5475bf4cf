"""Requests to Octavia and Neutron, under a Keystone token that is renewed before it runs out."""

from contextlib import suppress
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct

from lbsync.provider import ConfigError, Options, ProviderError
from lbsync_providers._kit.errors import ApiError, ApiRefusal, ignoring, one_line
from lbsync_providers._kit.http import JsonApi, Reply, base_url
from lbsync_providers._kit.replies import Paging
from lbsync_providers._kit.resources import Json
from lbsync_providers.openstack.credentials import Credentials
from lbsync_providers.openstack.model import Reference

T = TypeVar("T")
R = TypeVar("R", bound=Reference)
Service = Literal["load-balancer", "network"]

_VERSIONS: dict[Service, str] = {"load-balancer": "v2/lbaas", "network": "v2.0"}


class _Endpoint(Struct):
    interface: str
    url: str
    region_id: str | None = None
    region: str | None = None


class _CatalogEntry(Struct):
    type: str
    endpoints: list[_Endpoint]


class _Token(Struct):
    issued_at: datetime
    expires_at: datetime
    project: Reference
    catalog: list[_CatalogEntry] = []


class _Link(Struct):
    rel: str


class _NeutronError(Struct):
    message: str


class _Forbidden(ApiRefusal, ConfigError):
    """A permission is missing."""


class Session(JsonApi):
    def __init__(self, options: Options) -> None:
        super().__init__("openstack", self._log_in, Credentials(options).tls())
        self._options = options
        self.project_id = ""
        self.octavia_version: tuple[int, ...] | None = None
        self.roots: dict[Service, str] = {}

    async def get(self, service: Service, path: str, key: str, shape: type[T]) -> T | None:
        with ignoring(404):
            return (await self.request(service, "GET", path)).member(key, shape)
        return None

    async def list(self, service: Service, path: str, shape: type[list[R]], **filters: str) -> list[R]:
        key = path.rpartition("/")[2]
        items: dict[str, R] = {}
        paging = Paging(f"openstack: GET {path}")
        while True:
            reply = await self.request(service, "GET", path, query=filters)
            paging.count(reply.content)
            page = [item for item in reply.member(key, shape) if item.id not in items]
            items.update((item.id, item) for item in page)
            links = reply.optional(f"{key}_links", list[_Link]) or ()
            if not page or all(link.rel != "next" for link in links):
                return list(items.values())
            # The link itself is no use: Octavia leaves the filters out of it.
            filters = filters | {"marker": page[-1].id}

    async def request(
        self, service: Service, method: str, path: str, body: Json | None = None, *, query: Json | None = None
    ) -> Reply:
        if service not in self.roots:
            raise ConfigError(f"openstack: the catalog has no {service} service")
        url = f"{self.roots[service]}/{_VERSIONS[service]}/{path}"
        return await self.call(method, url, body, query, write=method != "GET")

    async def read_octavia_version(self) -> None:
        """It stays None where a proxy hides the list of versions."""
        headers = self._headers(await self.token())
        reply = await self.send("GET", f"{self.roots['load-balancer']}/", write=False, headers=headers)
        with suppress(ProviderError, ValueError):
            versions = reply.member("versions", list[Reference])
            self.octavia_version = max(tuple(map(int, each.id.lstrip("v").split("."))) for each in versions)

    def _headers(self, token: str, body: Json | None = None) -> dict[str, str]:
        return {"X-Auth-Token": token}

    def _explain(self, reply: Reply) -> ProviderError | None:
        status, what = reply.status, f"openstack: {reply.asked}"
        if status == 401:  # Keystone's middleware answers, in a format of its own
            return ProviderError(f"{what}: the service refuses a token that Keystone has just issued")
        neutron = reply.failure("NeutronError", _NeutronError)
        if (why := neutron.message if neutron else reply.failure("faultstring", str)) is None:
            return None
        if status == 403 and "quota" not in why.lower():
            fix = "The credential needs the role member there, and on older clouds load-balancer_member too."
            return _Forbidden(f"{what}: {one_line(why)} {fix}", status=status)
        return (ApiRefusal if status in (400, 403, 501) else ApiError)(
            f"{what}: {one_line(why)}", status=status
        )

    async def _log_in(self) -> tuple[str, float]:
        credentials = Credentials(self._options)
        reply = await self.send("POST", credentials.tokens_url, write=False, json=credentials.login)
        status = f"HTTP {reply.status} from {credentials.tokens_url}"
        if reply.status >= 500:
            raise ProviderError(f"openstack: cannot log in: {status}")
        if not (reply.ok and reply.headers.get("X-Subject-Token")):
            raise ConfigError(
                f"openstack: cannot log in: {status}; check auth_url and the application credential "
                f"(it may have expired) in {credentials.source}"
            )
        token = reply.member("token", _Token)
        roots = {service: _root(service, token, credentials) for service in _VERSIONS}
        if not roots["load-balancer"]:
            raise ConfigError(
                "openstack: the catalog has no load-balancer endpoint for this region and interface; "
                f"check region_name and interface in {credentials.source}"
            )
        self.roots = {service: root for service, root in roots.items() if root}
        self.project_id = token.project.id
        # By the token's own two dates, so that a wrong clock on either side does no harm.
        return reply.headers["X-Subject-Token"], (token.expires_at - token.issued_at).total_seconds()


def _root(service: Service, token: _Token, credentials: Credentials) -> str:
    """The service's URL without an API version; empty if it has none."""
    url = credentials.url(f"{service.replace('-', '_')}_endpoint_override")
    if not url:
        interface = credentials.get("interface") or credentials.get("endpoint_type") or "public"
        region = credentials.get("region_name")
        urls = {
            endpoint.region_id or endpoint.region or "": endpoint.url
            for entry in token.catalog
            for endpoint in entry.endpoints
            if entry.type == service and endpoint.interface == interface.removesuffix("URL")
        }
        if not region and len(urls) > 1:
            raise ConfigError(
                f"openstack: set region_name in {credentials.source}: {', '.join(sorted(urls))}"
            )
        url = urls.get(region, "") if region else next(iter(urls.values()), "")
    try:
        return url and base_url(url).removesuffix("/v2.0").removesuffix("/v2")
    except ValueError as error:
        raise ConfigError(f"openstack: the catalog's {service} endpoint: {error}") from None
