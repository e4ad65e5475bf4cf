"""A server for the webhook protocol, in memory, with a log of requests and hooks for faults."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from tests.lab.command import provider_flags
from tests.lab.processes import free_port


@dataclass
class Request:
    method: str
    id: str | None
    body: dict | None
    authorization: str | None
    at: float


class WebhookServer:
    """An async context manager.

    `before` and `after` are awaited around each request's effect; a response from either is sent instead.
    `health` maps a node name or an address to "healthy" or "unhealthy", for every load balancer. The others
    get `default_health`, which may be a function of the load balancer and the backend. None reports nothing.
    """

    def __init__(self, tls=None):
        self.balancers = {}
        self.requests = []
        self.health = {}
        self.default_health = None
        self.before = self.after = None
        self._port = free_port()
        self._tls = tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"
        self.flags = provider_flags("webhook", {"url": self.url, "stop-time": "0s"})
        self.app = web.Application()
        for path in ("/v1/balancers", "/v1/balancers/{id}", "/v1/balancers/{id}/backends"):
            self.app.router.add_route("*", path, self._handle)

    async def __aenter__(self):
        self._runner = web.AppRunner(self.app, shutdown_timeout=0.01, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def find(self, name):
        """The load balancer with this ID, or owned by the Service with this name."""
        owned = [each for each in self.balancers.values() if (each["owner"] or {}).get("name") == name]
        assert len(owned) <= 1, f"{name} has {len(owned)} load balancers"
        return self.balancers.get(name) or next(iter(owned), None)

    def members(self, name):
        """Node names, or addresses for foreign backends; None if there is no such load balancer."""
        balancer = self.find(name)
        return balancer and {each.get("node") or each["address"] for each in balancer["backends"]}

    def add_pool(self, pool, *addresses, check_port=10256):
        """A load balancer that someone else made."""
        self.balancers[pool] = {
            "id": pool,
            "owner": None,
            "listeners": [{"protocol": "TCP", "port": 9999, "nodePort": 31999}],
            "healthCheck": {"port": check_port, "path": "/healthz"},
            "ingress": [{"hostname": "pool.example"}],
            "backends": [{"address": address} for address in addresses],
        }

    async def _handle(self, http):
        body = await http.json() if http.body_exists else None
        now = asyncio.get_running_loop().time()
        request = Request(
            http.method, http.match_info.get("id"), body, http.headers.get("Authorization"), now
        )
        self.requests.append(request)
        if self.before and (instead := await self.before(request)) is not None:
            return instead
        response = self._apply(request, http.query.get("cluster"))
        if self.after and (instead := await self.after(request)) is not None:
            return instead
        return response

    def _apply(self, request, cluster):
        if request.id is None:
            items = [
                each for each in self.balancers.values() if (each["owner"] or {}).get("cluster") == cluster
            ]
            return web.json_response({"items": items})
        if request.method == "PUT":
            fresh = {"id": request.id, "backends": [], "ingress": [{"ip": "203.0.113.1"}]}
            self.balancers[request.id] = self.balancers.get(request.id, fresh) | request.body
            if "proxyProtocol" not in request.body:
                self.balancers[request.id].pop("proxyProtocol", None)
        balancer = self.balancers.get(request.id)
        if balancer is None:
            return web.json_response({"error": "NotFound"}, status=404)
        if request.method == "DELETE":
            del self.balancers[request.id]
        elif request.method == "PATCH":
            backends = {each["address"]: each for each in balancer["backends"] + request.body["add"]}
            gone = {each["address"] for each in request.body["remove"]}
            balancer["backends"] = [each for address, each in backends.items() if address not in gone]
        else:
            return web.json_response(self._with_health(balancer))
        return web.Response(status=204)

    def _with_health(self, balancer):
        if not (self.health or self.default_health):
            return balancer
        backends = []
        for each in balancer["backends"]:
            health = self.health.get(each["address"], self.health.get(each.get("node"), self.default_health))
            health = health(balancer, each) if callable(health) else health
            backends.append(each | {"health": health} if health else each)
        return balancer | {"backends": backends}
