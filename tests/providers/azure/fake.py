"""A stateful Azure Resource Manager with one load balancer. Shapes come from the SDK; the rules are ours."""

import json
from copy import deepcopy
from ipaddress import ip_address, ip_network
from itertools import count

import httpx

from tests.providers.azure.models import validate

TOKEN = "eyJ.dummy.token"
SUBSCRIPTION = "00000000-0000-0000-0000-00000000000a"
_NETWORKING = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/Shop-Prod/providers/Microsoft.Network"
BALANCER = f"{_NETWORKING}/loadBalancers/Edge"
NETWORK = f"{_NETWORKING}/virtualNetworks/Nodes"
PUBLIC_IP = f"{_NETWORKING}/publicIPAddresses/Edge"
FOREIGN = "10.0.9.9"
_LOCATION = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Network/locations/westeurope"
_RANGES = [ip_network(each) for each in ("10.0.0.0/16", "127.0.0.0/8", "fd00::/64")]


class Failure(Exception):
    def __init__(self, status, code, message="it failed", **more):
        self.status, self.error = status, {"code": code, "message": message} | more

    def response(self):
        return httpx.Response(self.status, json={"error": self.error})


class FakeArm:
    def __init__(self):
        self.pools, self.rules, self.probes, self.operations = {}, [], [], {}
        self.sku = {"name": "Standard", "tier": "Regional"}
        self.frontend = {"publicIPAddress": {"id": PUBLIC_IP}}
        self.tags = {}
        self.reports = {}
        """By address: what the health API says, if not that it is up."""
        self.polls = 1
        """How many times an operation must be read before it is over."""
        self.late_failure = None
        self.violations = []
        self._numbers = count(1)
        self._etag = 'W/"0"'

    def __call__(self, request):
        try:
            assert request.url.params.get("api-version"), "a request needs an api-version"
            if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                raise Failure(401, "InvalidAuthenticationToken")
            return self._answer(request, request.url.path.lower())
        except Failure as failure:
            return failure.response()
        except AssertionError as error:
            self.violations.append(str(error))
            raise

    # For tests

    def make_pool(self, port, node_port, name="Web", probe=True, **rule):
        """A pool with one foreign member, and a rule that leads to it. Returns its ID."""
        id_ = f"{BALANCER}/backendAddressPools/{name}"
        member = {"name": "theirs", "properties": {"ipAddress": FOREIGN, "virtualNetwork": {"id": NETWORK}}}
        properties = {"provisioningState": "Succeeded", "loadBalancerBackendAddresses": [member]}
        self.pools[id_.lower()] = {"id": id_, "name": name, "properties": properties}
        check = {"protocol": "Http", "port": 10256, "requestPath": "/healthz"} if probe else None
        self.make_rule(id_, name, port, node_port, check, **rule)
        return id_

    def make_rule(self, pool, name, port, node_port, check, **more):
        properties = {
            "frontendIPConfiguration": {"id": f"{BALANCER}/frontendIPConfigurations/Front"},
            "backendAddressPool": {"id": pool},
            "protocol": "Tcp",
            "frontendPort": port,
            "backendPort": node_port,
            "disableOutboundSnat": True,
        }
        if check:
            self.probes.append({"id": f"{BALANCER}/probes/{name}", "name": name, "properties": check})
            properties["probe"] = {"id": self.probes[-1]["id"]}
        self.rules.append({"id": f"{BALANCER}/loadBalancingRules/{name}", "properties": properties | more})

    def properties(self, pool):
        return self.pools[pool.lower()]["properties"]

    def states(self, pool):
        members = [each["properties"] for each in self.properties(pool)["loadBalancerBackendAddresses"]]
        return {member.get("ipAddress"): member.get("adminState", "None") for member in members}

    def set_members(self, pool, members):
        """As another writer would."""
        self.properties(pool)["loadBalancerBackendAddresses"] = members
        self._etag = f'W/"{next(self._numbers)}"'

    # Requests

    def _answer(self, request, path):
        if path in self.operations:
            return self._poll(self.operations[path])
        if path == PUBLIC_IP.lower():
            return _reply("PublicIPAddress", {"id": PUBLIC_IP, "properties": {"ipAddress": "203.0.113.5"}})
        if path == BALANCER.lower():
            assert request.method == "GET", "the load balancer itself is not to be written"
            return _reply("LoadBalancer", self._balancer())
        if not path.startswith(f"{BALANCER.lower()}/"):
            raise Failure(404, "ResourceNotFound" if "/shop-prod/" in path else "ResourceGroupNotFound")
        if request.method == "POST":
            return self._health(request, path)
        if request.method == "PUT":
            return self._put(request, path)
        assert request.method == "GET"
        if path not in self.pools:
            raise Failure(404, "NotFound")
        return _reply("BackendAddressPool", self.pools[path] | {"etag": self._etag})

    def _balancer(self):
        properties = {
            "frontendIPConfigurations": [
                {"id": f"{BALANCER}/frontendIPConfigurations/Front", "properties": self.frontend}
            ],
            "backendAddressPools": list(self.pools.values()),
            "loadBalancingRules": self.rules,
            "probes": self.probes,
        }
        return {
            "id": BALANCER,
            "etag": self._etag,
            "sku": self.sku,
            "tags": self.tags,
            "properties": properties,
        }

    def _put(self, request, path):
        body = json.loads(request.content)
        validate(body, "BackendAddressPool")
        assert "If-Match" in request.headers, "a write without If-Match may undo someone else's"
        if any(pool["properties"]["provisioningState"] == "Updating" for pool in self.pools.values()):
            locked = {"code": "RetryableErrorDueToAnotherOperation", "message": "wait"}
            raise Failure(429, "RetryableError", details=[locked])
        if request.headers["If-Match"] != self._etag or path not in self.pools:
            raise Failure(412, "PreconditionFailed")
        properties = body["properties"]
        members = properties.setdefault("loadBalancerBackendAddresses", [])
        for key in (lambda each: each["name"].lower(), lambda each: each["properties"]["ipAddress"]):
            if len(set(map(key, members))) < len(members):
                raise Failure(400, "DuplicateBackendAddress")
        if len({ip_address(each["properties"]["ipAddress"]).version for each in members}) > 1:
            raise Failure(400, "MixedAddressFamilies")
        for member in (each["properties"] for each in members):
            if member.get("adminState") == "Down" and properties.get("inboundNatRules"):
                raise Failure(400, "AdminStateNotSupported")
            if bool(member.keys() & {"virtualNetwork", "subnet"}) == ("virtualNetwork" in properties):
                raise Failure(400, "BadVirtualNetwork", "set it on the pool or on each address")
            if not any(ip_address(member["ipAddress"]) in each for each in _RANGES):
                raise Failure(400, "AddressOutsideNetwork")
        self.pools[path]["properties"] = properties | {"provisioningState": "Updating"}
        self.pools[path]["name"] = request.url.path.rpartition("/")[2]  # the last write's case stands
        self.set_members(path, members)
        reply = deepcopy(self.pools[path])

        def end():
            self.properties(path)["provisioningState"] = "Failed" if self.late_failure else "Succeeded"
            result = {"status": "Failed", "error": self.late_failure.error} if self.late_failure else {}
            return httpx.Response(200, json={"status": "Succeeded"} | result)

        url = self._start(
            request, "operations", lambda: httpx.Response(200, json={"status": "InProgress"}), end
        )
        return _reply("BackendAddressPool", reply, {"Azure-AsyncOperation": url, "Retry-After": "0"})

    def _health(self, request, path):
        [rule] = [each["properties"] for each in self.rules if f"{each['id'].lower()}/health" == path]
        assert "probe" in rule, "a rule without a probe has no health"

        def end():
            members = [
                {"ipAddress": address, "state": "Down" if state == "Down" else "Up"}
                | self.reports.get((address, rule["backendPort"]), self.reports.get(address, {}))
                for address, state in self.states(rule["backendAddressPool"]["id"]).items()
            ]
            up = sum(member["state"] == "Up" for member in members)
            report = {"up": up, "down": len(members) - up, "loadBalancerBackendAddresses": members}
            return _reply("LoadBalancerHealthPerRule", report)

        def waiting():
            return httpx.Response(202, headers={"Location": url, "Retry-After": "0"})

        url = self._start(request, "operationResults", waiting, end)
        return waiting()

    def _start(self, request, kind, waiting, end):
        path = f"{_LOCATION}/{kind}/{next(self._numbers)}"
        operation = self.operations[path.lower()] = {"left": self.polls, "waiting": waiting, "end": end}
        if not self.polls:
            operation["result"] = end()
        return str(request.url.copy_with(path=path))

    def _poll(self, operation):
        operation["left"] -= 1
        if operation["left"] >= 0:
            return operation["waiting"]()
        result = operation["result"] = operation.get("result") or operation["end"]()
        return httpx.Response(200, json=result.json())


def _reply(model, value, headers=None):
    validate(value, model)
    return httpx.Response(200, json=value, headers=headers)
