"""A stateful Compute Engine API. Shapes come from the discovery document; the rules are our reading of it."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from functools import cache
from ipaddress import ip_address, ip_network
from itertools import count

import httpx

from tests.providers.gcp import discovery

TOKEN = "ya29.dummy-token"
LINK = "https://www.googleapis.com/compute/v1/"
PROJECT, REGION = "shop-prod", "europe-west1"
REGIONAL = f"projects/{PROJECT}/regions/{REGION}"
ZONES = [f"{REGION}-b", f"{REGION}-c"]
INSTANCES = {"a": ZONES[0], "b": ZONES[0], "c": ZONES[1], "foreign": ZONES[1]}
OPTIONS = {"project": PROJECT, "region": REGION, "subnetwork": "nodes", "credentials": "token-file"}


class Failure(Exception):
    def __init__(self, status, reason, message="it failed"):
        self.status, self.reason, self.message = status, reason, message

    def response(self):
        errors = [{"domain": "global", "reason": self.reason, "message": self.message}]
        return httpx.Response(
            self.status, json={"error": {"code": self.status, "message": self.message, "errors": errors}}
        )


def require(condition, message):
    if not condition:
        raise Failure(400, "invalid", message)


class FakeCompute:
    def __init__(self):
        self.resources = {}
        self.endpoints = defaultdict(dict)
        """By group, then by instance: the operation of its drain, or None."""
        self.health = defaultdict(lambda: "HEALTHY")
        self.instances = dict(INSTANCES)
        self.operations = {}
        self.polls = 1
        """How many times an operation must be read before it takes effect."""
        self.late_failure = lambda method: None
        self.page_size = 2
        self.called, self.violations = set(), []
        self._numbers = count(1)
        self.resources[REGIONAL] = {
            "name": REGION,
            "zones": [f"{LINK}projects/{PROJECT}/zones/{z}" for z in ZONES],
        }
        for project in (PROJECT, "host"):
            self.resources[f"projects/{project}/regions/{REGION}/subnetworks/nodes"] = {
                "name": "nodes",
                "network": f"{LINK}projects/{project}/global/networks/vpc",
            }
        self._given = set(self.resources)

    def __call__(self, request):
        if not request.url.path.startswith("/compute/v1/"):
            return httpx.Response(404, text="Not Found")
        path, query = request.url.path.removeprefix("/compute/v1/"), dict(request.url.params)
        body = json.loads(request.content) if request.content else None
        try:
            method = discovery.method_for(request.method, path, query)
            discovery.validate(method, "request", body)
            self.called.add(method["id"])
            if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                raise Failure(401, "authError", "Invalid Credentials")
            reply = self._answer(method, path, query, body)
            discovery.validate(method, "response", reply)
            return httpx.Response(200, json=reply)
        except Failure as failure:
            return failure.response()
        except AssertionError as error:
            self.violations.append(str(error))
            raise

    # For tests

    def all(self, collection):
        return [found for path, found in list(self.resources.items()) if path.split("/")[-2] == collection]

    def only(self, collection):
        [found] = self.all(collection)
        return found

    def leftovers(self):
        return sorted(set(self.resources) - self._given)

    def members(self):
        """The instances that get new connections."""
        groups = list(self.endpoints.values())
        return {name for group in groups for name, drain in list(group.items()) if not drain}

    def admits(self, source, protocol, port):
        """Whether a packet passes a forwarding rule and the firewall, where a user's rule allows all."""
        rules = [r for r in self.all("forwardingRules") if r["IPProtocol"] == protocol and port in _ports(r)]
        verdicts = [(1000, True)]  # the lowest number wins, and then a denial
        for wall in self.all("firewalls"):
            applies = (
                any(f"{rule['IPAddress']}/32" in wall["destinationRanges"] for rule in rules)
                and any(ip_address(source) in ip_network(each) for each in wall["sourceRanges"])
                and any(
                    each["IPProtocol"] == protocol.lower() and port in _ports(each)
                    for each in wall.get("allowed") or wall["denied"]
                )
            )
            if applies and not wall.get("disabled"):
                verdicts.append((wall["priority"], "allowed" in wall))
        return bool(rules) and min(verdicts)[1]

    def drop(self, instance):
        for group in self.endpoints.values():
            group.pop(instance, None)

    def end_drains(self, failure=None):
        for group in self.endpoints.values():
            for name, drain in list(group.items()):
                if drain:
                    self._end(drain, failure)
                    group.pop(name) if not failure else group.update({name: None})

    def make(self, collection, **body):
        return self._insert(collection if "/" in collection else f"{REGIONAL}/{collection}", body)()

    def made_elsewhere(self, port, zones=ZONES, **fields):
        """The backend service `theirs`, with one foreign endpoint."""
        check = self.make(
            f"projects/{PROJECT}/global/healthChecks",
            name="theirs",
            type="HTTP",
            httpHealthCheck={"port": 10256, "requestPath": "/healthz"},
        )
        groups = [self.make_group(zone, "theirs") for zone in zones]
        self.endpoints[groups[-1].removeprefix(LINK)]["foreign"] = None
        usual = {
            "loadBalancingScheme": "INTERNAL",
            "protocol": "TCP",
            "healthChecks": [check["selfLink"]],
            "backends": [{"group": group, "balancingMode": "CONNECTION"} for group in groups],
            "connectionDraining": {"drainingTimeoutSec": 30},
        }
        service = self.make("backendServices", name="theirs", **usual | fields)
        self.make(
            "forwardingRules",
            name="theirs",
            IPAddress="10.9.0.1",
            IPProtocol="TCP",
            ports=[str(port)],
            loadBalancingScheme=service["loadBalancingScheme"],
            backendService=service["selfLink"],
        )
        return service

    def make_group(self, zone, name):
        collection = f"projects/{PROJECT}/zones/{zone}/networkEndpointGroups"
        subnetwork = f"{LINK}{REGIONAL}/subnetworks/nodes"
        return self.make(collection, name=name, networkEndpointType="GCE_VM_IP", subnetwork=subnetwork)[
            "selfLink"
        ]

    # Requests

    def _answer(self, method, path, query, body):
        verb, parent = method["id"].rpartition(".")[2], path.rpartition("/")[0]
        if "/operations/" in path:
            return self._poll(path)
        if verb == "get":
            return self._get(path)
        if verb == "list":
            found = self.resources | {p: operation["shown"] for p, operation in self.operations.items()}
            field, test, pattern = query.get("filter", "name eq .*").split()
            items = [
                self._get(p) if p in self.resources else each
                for p, each in found.items()
                if p.startswith(f"{path}/") and bool(re.fullmatch(pattern, each[field])) == (test == "eq")
            ]
            return self._page(method, items, query)
        if verb == "listNetworkEndpoints":
            return self._page(method, self._listed(parent, body.get("healthStatus") == "SHOW"), query)
        if verb == "detachNetworkEndpoints":
            return self._detach(method, parent, body)
        if verb == "attachNetworkEndpoints":
            return self._start(method, parent, self._attach(parent, body))
        if verb == "insert":
            return self._start(method, f"{path}/{body['name']}", self._insert(path, body))
        if verb == "delete":
            return self._start(method, path, self._delete(path))
        return self._start(method, path, self._change(path, body, merge=verb == "patch"))

    def _get(self, path):
        if path not in self.resources:
            raise Failure(404, "notFound", f"The resource '{path}' was not found")
        found = self.resources[path]
        if "/addresses/" in path and (users := self._users(path)):
            return found | {"users": [LINK + user for user in users]}
        return found

    def _page(self, method, items, query):
        start = int(query.get("pageToken", 0))
        end = start + min(self.page_size, int(query.get("maxResults", 500)))
        kind = discovery.document()["schemas"][method["response"]["$ref"]]["properties"]["kind"]["default"]
        page = {"kind": kind, "items": items[start:end], "nextPageToken": str(end) if items[end:] else ""}
        return {key: value for key, value in page.items() if value}

    def _start(self, method, target, effect, polls=None):
        name = f"operation-{next(self._numbers)}"
        path = f"{target.rsplit('/', 2)[0]}/operations/{name}"
        shown = {"name": name, "selfLink": LINK + path, "targetLink": LINK + target, "status": "RUNNING"}
        shown["operationType"] = method["id"].rpartition(".")[2]
        left = self.polls if polls is None else polls
        self.operations[path] = {"shown": shown, "left": left + 1, "effect": effect, "method": method["id"]}
        return self._poll(path)

    def _poll(self, path):
        if not (operation := self.operations.get(path)):
            raise Failure(404, "notFound")
        operation["left"] -= 1
        if operation["left"] == 0:
            failure = self.late_failure(operation["method"])
            self._end(operation["shown"], failure)
            if not failure:
                operation["effect"]()
        return operation["shown"]

    def _end(self, shown, failure):
        shown["status"] = "DONE"
        if failure:
            errors = [{"code": failure.reason, "message": failure.message}]
            shown |= {"httpErrorStatusCode": failure.status, "error": {"errors": errors}}

    # Resources. Each checks the request, and returns what its operation will do.

    def _insert(self, collection, body):
        path = f"{collection}/{body['name']}"
        if path in self.resources:
            raise Failure(409, "alreadyExists", f"The resource '{path}' already exists")
        if collection.endswith("/addresses") and "address" not in body:
            network = "10.0.1" if body.get("addressType") == "INTERNAL" else "203.0.113"
            body = body | {"address": f"{network}.{next(self._numbers)}"}
        return self._storing(path, body)

    def _change(self, path, body, *, merge):
        old = self._get(path)
        if "fingerprint" in old and body.get("fingerprint") != old["fingerprint"]:
            raise Failure(412, "conditionNotMet", "Invalid fingerprint")
        if "/forwardingRules/" in path:
            require(body.keys() <= {"allowGlobalAccess", "fingerprint"}, "that field cannot be patched")
        new = old | body if merge else body
        for fixed in ("name", "loadBalancingScheme", "network"):
            require(new.get(fixed) == old.get(fixed), f"{fixed} cannot be changed")
        return self._storing(path, new)

    def _storing(self, path, body):
        kind = path.split("/")[-2]
        for used in _links(body):
            require("/global/networks/" in used or used in self.resources, f"'{used}' was not found")
        getattr(self, f"_check_{kind}", lambda *_: None)(path, body)
        # Google leaves out what is empty, and keeps no order.
        stored = {key: value for key, value in body.items() if value not in ([], False)}
        stored |= {key: stored[key][::-1] for key in ("sourceRanges", "ports", "allowed") if key in stored}
        stored["selfLink"] = LINK + path
        if kind in ("backendServices", "forwardingRules"):
            stored["fingerprint"] = b64encode(b"%d" % next(self._numbers)).decode()

        def store():
            self.resources[path] = stored
            return stored

        return store

    def _delete(self, path):
        self._get(path)
        if users := self._users(path):
            raise Failure(
                400, "resourceInUseByAnotherResource", f"'{path}' is already being used by '{users[0]}'"
            )
        return lambda: (self.resources.pop(path, None), self.endpoints.pop(path, None))

    def _users(self, path):
        address = self.resources[path].get("address", "none")
        return [p for p, r in self.resources.items() if path in _links(r) or r.get("IPAddress") == address]

    def _check_healthChecks(self, path, body):
        given = [key for key in body if key.endswith("HealthCheck")]
        require(given == [f"{body['type'].lower()}HealthCheck"], "the settings must match the type")
        require(body.get("timeoutSec", 5) <= body.get("checkIntervalSec", 5), "timeoutSec is too long")

    def _check_networkEndpointGroups(self, path, body):
        require(
            "subnetwork" in body and "defaultPort" not in body, "GCE_VM_IP needs a subnetwork, and no port"
        )

    def _check_firewalls(self, path, body):
        require(body["network"].startswith(LINK + path.partition("/global/")[0]), "wrong project")
        require(("allowed" in body) != ("denied" in body), "a rule either allows or denies")
        protocols = body.get("allowed") or body.get("denied")
        require(protocols and body["sourceRanges"], "an empty list would match everything")
        require(sum(len(each.get("ports", ())) for each in protocols) <= 100, "too many ports")

    def _check_backendServices(self, path, body):
        require(len(body["healthChecks"]) == 1, "exactly one health check is needed")
        require("network" not in body or body["loadBalancingScheme"] == "INTERNAL", "network is for INTERNAL")
        for backend in body.get("backends", ()):
            require(backend["group"].startswith(LINK), "a group must be a full URL")
            require(backend["balancingMode"] == "CONNECTION", "wrong balancing mode")
        for rule in self.all("forwardingRules"):
            if rule["backendService"] == LINK + path:
                require(
                    body["protocol"] in (rule["IPProtocol"], "UNSPECIFIED"), "a rule has another protocol"
                )

    def _check_forwardingRules(self, path, body):
        service, scheme = (
            self.resources[body["backendService"].removeprefix(LINK)],
            body["loadBalancingScheme"],
        )
        require(service["loadBalancingScheme"] == scheme, "the schemes differ")
        require(service["protocol"] in (body["IPProtocol"], "UNSPECIFIED"), "the protocols differ")
        require(len(body.keys() & {"ports", "portRange", "allPorts"}) == 1, "give ports in one way")
        require(len(body.get("ports", ())) <= 5, "at most five ports")
        require(scheme == "EXTERNAL" or "portRange" not in body, "portRange is for external rules")
        reserved = [each for each in self.all("addresses") if each["address"] == body["IPAddress"]]
        require(reserved or scheme != "EXTERNAL", "the address is not reserved")
        for address in reserved:
            require(address.get("networkTier", "PREMIUM") == body.get("networkTier", "PREMIUM"), "wrong tier")
            shared = set(self._users(address["selfLink"].removeprefix(LINK))) - {path}
            may_share = scheme == "EXTERNAL" or address.get("purpose") == "SHARED_LOADBALANCER_VIP"
            require(may_share or not shared, "the address is in use")
            require(scheme == "EXTERNAL" or len(shared) < 10, "at most ten rules share an internal address")
            for other in (self.resources[each] for each in shared):
                overlap = other["IPProtocol"] == body["IPProtocol"] and _ports(other) & _ports(body)
                require(not overlap, "the ports conflict with another rule's")

    # Endpoints. Google's answer to a repeat is not known, so this gives the least convenient one.

    def _named(self, group, body):
        self._get(group)
        require(0 < len(body["networkEndpoints"]) <= 500, "give 1 to 500 endpoints")
        require(
            all(each.keys() == {"instance"} for each in body["networkEndpoints"]), "give only an instance"
        )
        return [each["instance"] for each in body["networkEndpoints"]]

    def _attach(self, group, body):
        names, zone = self._named(group, body), group.split("/")[3]
        for name in names:
            require(
                self.instances.get(name) == zone, f"Invalid value for field 'resource.instance': '{name}'."
            )
            require(self.endpoints[group].get(name, "absent"), "an endpoint is already attached")
        return lambda: self.endpoints[group].update(dict.fromkeys(names))

    def _detach(self, method, group, body):
        names = self._named(group, body)
        require(all(self.endpoints[group].get(name, "absent") is None for name in names), "not attached")
        operation = self._start(method, group, lambda: None, polls=float("inf"))
        self.endpoints[group].update(dict.fromkeys(names, operation))
        return operation

    def _listed(self, group, with_health):
        self._get(group)
        listed = []
        for name, drain in self.endpoints[group].items():
            state = "DRAINING" if drain and self.health[name] == "HEALTHY" else self.health[name]
            services = [{"backendService": LINK + user} for user in self._users(group)]
            healths = [{"backendService": service, "healthState": state} for service in services]
            listed.append({"networkEndpoint": {"instance": name}})
            if with_health and state:
                listed[-1]["healths"] = healths
        return listed


def _ports(rule):
    spans = [each.split("-") for each in rule.get("ports") or [rule.get("portRange", "1-65535")]]
    return _expanded(tuple((int(span[0]), int(span[-1])) for span in spans))


@cache
def _expanded(spans):
    return {port for first, last in spans for port in range(first, last + 1)}


def _links(resource):
    groups = [backend["group"] for backend in resource.get("backends", ())]
    single = [resource[key] for key in ("backendService", "subnetwork", "network") if key in resource]
    return [url.removeprefix(LINK) for url in (*groups, *single, *resource.get("healthChecks", ()))]
