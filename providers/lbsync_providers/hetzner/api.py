"""Requests to the Hetzner Cloud API: the token, errors, pages and actions."""

import os
from typing import TypeVar

from lbsync.provider import Busy, ConfigError, Options, ProviderError
from lbsync_providers._kit.errors import ApiError, ApiRefusal, ignoring, one_line
from lbsync_providers._kit.files import read_token
from lbsync_providers._kit.http import JsonApi, Reply, base_url
from lbsync_providers._kit.polling import Patience
from lbsync_providers._kit.replies import Paging
from lbsync_providers._kit.resources import Json
from lbsync_providers.hetzner.model import Action, Failure, Meta, Named

T = TypeVar("T")

# Each look at an action spends quota, so they thin out.
ACTION_POLLS = (1.0, 1.0, 2.0, 3.0, 5.0)
_NEEDS_A_PERSON = frozenset({
    "cloud_resource_ip_not_allowed", "invalid_input", "invalid_load_balancer_type", "ip_not_available",
    "ip_not_in_vswitch_subnet", "ip_not_owned", "load_balancer_not_attached_to_network",
    "load_balancer_public_interface_disabled", "missing_ipv4", "no_subnet_available", "protected",
    "resource_limit_exceeded", "server_not_attached_to_network", "uniqueness_error",
})  # fmt: skip


class Api(JsonApi):
    def __init__(self, options: Options) -> None:
        super().__init__("hetzner", self._log_in)
        endpoint = options.text("endpoint", os.environ.get("HCLOUD_ENDPOINT", "").strip())
        try:
            self.endpoint = base_url(endpoint or "https://api.hetzner.cloud/v1")
        except ValueError as error:
            raise options.invalid("endpoint or HCLOUD_ENDPOINT", str(error)) from None
        self._token_file = options.text("token-file")
        self._source = f"token-file {self._token_file}" if self._token_file else "HCLOUD_TOKEN"

    async def get(self, path: str, key: str, shape: type[T]) -> T | None:
        with ignoring("not_found"):
            return (await self.request("GET", path)).member(key, shape)
        return None

    async def list(self, collection: str, shape: type[list[T]], **filters: str) -> list[T]:
        items: list[T] = []
        page: int | None = 1
        paging = Paging(f"hetzner: GET {collection}")
        while page:
            reply = await self.request("GET", collection, None, **filters, page=page, per_page=50)
            paging.count(reply.content)
            items += reply.member(collection, shape)
            page = reply.member("meta", Meta).pagination.next_page
        return items

    async def act(self, path: str, body: Json | None = None) -> None:
        """Starts an action, and waits until it has succeeded."""
        await self.finish(await self._action("POST", path, body))

    async def create(self, fields: Json) -> tuple[int, Action]:
        """The new load balancer's ID, and the action that builds it."""
        reply = await self.request("POST", "load_balancers", fields)
        return reply.member("load_balancer", Named).id, reply.member("action", Action)

    async def finish(self, started: Action) -> None:
        action = await Patience().poll(
            started,
            lambda: self._action("GET", f"actions/{started.id}"),
            lambda found: found.status == "running",
            ACTION_POLLS,
        )
        if action.status == "running":
            raise Busy(f"hetzner: action {action.id} ({action.command}) is still running", retry_after=5)
        if action.status != "success":
            raise self._error(f"action {action.command}", action.error or Failure(action.status))

    async def request(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Reply:
        return await self.call(method, f"{self.endpoint}/{path}", body, query, write=method != "GET")

    async def _action(self, method: str, path: str, body: Json | None = None) -> Action:
        return (await self.request(method, path, body)).member("action", Action)

    def _error(self, what: str, failure: Failure) -> ProviderError:
        message = f"hetzner: {what}: {one_line(failure.describe())} ({one_line(failure.code, 60)})"
        if failure.code in ("unauthorized", "forbidden", "token_readonly"):
            return ConfigError(f"{message}; put a Read & Write API token in {self._source}")
        if failure.code in ("locked", "conflict"):
            return Busy(message, retry_after=2)
        return (ApiRefusal if failure.code in _NEEDS_A_PERSON else ApiError)(message, failure.code)

    def _explain(self, reply: Reply) -> ProviderError | None:
        failure = reply.failure("error", Failure)
        return self._error(reply.asked, failure) if failure else None

    async def _log_in(self) -> tuple[str, float]:
        if self._token_file:
            return read_token("hetzner", self._token_file), 0
        if not (token := os.environ.get("HCLOUD_TOKEN", "").strip()):
            raise ConfigError("hetzner: no API token; set HCLOUD_TOKEN or --provider-option token-file=PATH")
        return token, 0
