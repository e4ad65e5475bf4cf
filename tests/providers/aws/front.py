"""A proxy before moto that behaves as AWS documents where moto does not, logs requests, and injects faults.

It keeps targets by instance and port, with `initial` and `draining`; fails HTTP checks of kube-proxy under
PROXY protocol; rejects unknown instances and sticky TLS groups; keeps a listener's certificates; changes a
zone's subnet only in two steps (the error in between is a guess); pages target groups; and enforces a target
quota, the 20-ARN limit, deletion protection, security group dependencies and the IAM policy's list of
actions, with those that AWS calls on the role's behalf.
"""

import http.client
import itertools
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

POLICY = json.loads((Path(__file__).parents[3] / "deploy/aws/iam-policy.json").read_text())
ALLOWED = {action for statement in POLICY["Statement"] for action in statement["Action"]}
ADMIN_KEY = "administrator"
# From "Elastic Load Balancing API permissions" in AWS's user guide. GetSecurityGroupsForVpc is not there, but
# denials name it: https://github.com/kubernetes-sigs/aws-load-balancer-controller/issues/3917
_NETWORK = {"ec2:DescribeInternetGateways", "ec2:DescribeVpcs"}
DEPENDENT = {
    "CreateLoadBalancer": _NETWORK
    | {"ec2:DescribeAccountAttributes", "ec2:DescribeAddresses", "ec2:DescribeSecurityGroups"}
    | {"ec2:DescribeSubnets", "ec2:GetSecurityGroupsForVpc", "iam:CreateServiceLinkedRole"}
    | {"elasticloadbalancing:AddTags"},
    "CreateTargetGroup": _NETWORK | {"elasticloadbalancing:AddTags"},
    "RegisterTargets": _NETWORK | {"ec2:DescribeInstances", "ec2:DescribeSubnets"},
    "SetSubnets": {"ec2:DescribeSubnets"},
    "CreateSecurityGroup": {"ec2:CreateTags"},
    "AuthorizeSecurityGroupIngress": {"ec2:CreateTags"},
}


class Failure(Exception):
    def __init__(self, code, message="as the test asked", status=400):
        self.code, self.message, self.status = code, message, status


class Front:
    def __init__(self, moto_port, account):
        """`account` reaches moto directly."""
        self._moto_port = moto_port
        self._account = account
        self._lock = threading.RLock()
        self.reset()
        front = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                with front._lock:
                    status, reply = front._serve(dict(self.headers), body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                with suppress(ConnectionError):  # a client hangs up on a reply that is too long
                    self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.targets = defaultdict(dict)
        """By group ARN, the state of each instance and port. A reason may follow it after a space."""
        self._proxied = set()
        self.running = set(self._account.instances.values())
        self.new_state = "healthy"
        self.allowed = ALLOWED
        self.provisioning = False
        self.certificates = defaultdict(set)
        """By listener ARN, those beside the default one."""
        self.leaving_zones = set()
        """Zones whose subnet is still being removed. They stay so only while `slow_zones` is set."""
        self.slow_zones = False
        self.unseen = set()
        """Describe actions that answer as if nothing had been made yet."""
        self.canned = {}
        """By action, the content of a reply to give in place of the real one."""
        self.page_size = 400
        self.quota = 1000
        """Targets in one group, counting those that drain."""
        self.calls = []
        """The IAM action of each request that is not the administrator's."""
        self.before = self.after = lambda action: None
        """Hooks for those requests. Raise Failure in `after` to lose the reply."""

    @property
    def writes(self):
        return [action.partition(":")[2] for action in self.calls if ":Describe" not in action]

    def fail(self, name, *failure, times=1):
        left = iter(range(times, 0, -1))

        def before(action):
            if action == name and next(left, 0):
                raise Failure(*failure)

        self.before = before

    def failing_adds(self):
        return self._failing(lambda action: action == "RegisterTargets")

    def failing_reads(self, after):
        reads = itertools.count()
        return self._failing(lambda action: action.startswith("Describe") and next(reads) >= after)

    @contextmanager
    def _failing(self, applies):
        def before(action):
            if applies(action):
                raise Failure("ServiceUnavailable", status=503)

        with mock.patch.object(self, "before", before):
            yield

    def finish_drains(self):
        for arn, entries in self.targets.items():
            self.targets[arn] = {entry: state for entry, state in entries.items() if state != "draining"}

    def _serve(self, headers, body):
        query = dict(parse_qsl(body.decode()))
        action = query["Action"]
        key, service = re.search(r"Credential=([^/]+)/\d+/[^/]+/([^/]+)/", headers["Authorization"]).groups()
        try:
            if key != ADMIN_KEY:
                self.calls.append(f"{service}:{action}")
                if denied := {f"{service}:{action}", *DEPENDENT.get(action, ())} - self.allowed:
                    raise Failure("AccessDenied", f"not authorized to perform: {min(denied)}", 403)
                self.before(action)
                if action in self.unseen and "Names.member.1" in query:
                    raise Failure("LoadBalancerNotFound")
                if action in self.unseen or action in self.canned:
                    content = self.canned.get(action, "<TagDescriptions/>")
                    return (
                        (200, f"<R>{content}</R>".encode()) if service == "ec2" else _result(query, content)
                    )
            handler = getattr(self, f"_{action}", lambda query, forward: forward())
            reply = handler(query, lambda other=query: self._forward(headers, urlencode(other).encode()))
            if key != ADMIN_KEY:
                self.after(action)
            return reply
        except Failure as failure:
            error = f"<Error><Code>{failure.code}</Code><Message>{failure.message}</Message></Error>"
            shape = "<Response><Errors>{}</Errors></Response>" if service == "ec2" else "<R>{}</R>"
            return failure.status, shape.format(error).encode()

    def _forward(self, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port)
        try:
            connection.request("POST", "/", body, headers | {"Content-Length": str(len(body))})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _entries(self, query):
        if query["TargetGroupArn"] not in self.targets:
            raise Failure("TargetGroupNotFound")
        ids = {key.removesuffix("Id"): value for key, value in query.items() if key.endswith(".Id")}
        if len(ids) > 200:
            raise Failure("ValidationError", "too many targets in one request")
        named = [(instance, int(query[f"{prefix}Port"])) for prefix, instance in ids.items()]
        return self.targets[query["TargetGroupArn"]], named

    def _CreateTargetGroup(self, query, forward):
        status, reply = forward()
        if status == 200:
            self.targets[re.search(r"<TargetGroupArn>(.*?)<", reply.decode())[1]] = {}
        return status, reply

    def _DeleteTargetGroup(self, query, forward):
        status, reply = forward()
        if status == 200:
            del self.targets[query["TargetGroupArn"]]
        return status, reply

    def _RegisterTargets(self, query, forward):
        entries, named = self._entries(query)
        if bad := [instance for instance, _ in named if instance not in self.running]:
            raise Failure("InvalidTarget", f"The following targets are not in a running state: {bad}")
        if len(entries.keys() | named) > self.quota:
            raise Failure("TooManyTargets")
        entries.update({e: self.new_state for e in named if entries.get(e, "draining") == "draining"})
        return _result(query, "")

    def _DeregisterTargets(self, query, forward):
        entries, named = self._entries(query)
        entries.update({entry: "draining" for entry in named if entry in entries})
        return _result(query, "")

    def _DescribeTargetHealth(self, query, forward):
        entries, items = self._entries(query)[0], ""
        failing = self.fails_every_check(query["TargetGroupArn"])
        for (instance, port), text in entries.items():
            state, _, reason = ("unhealthy" if failing and text == "healthy" else text).partition(" ")
            reason = reason or "Target.NotInUse" * (state == "unused")
            items += (
                f"<member><Target><Id>{instance}</Id><Port>{port}</Port></Target><TargetHealth>"
                f"<State>{state}</State>{reason and f'<Reason>{reason}</Reason>'}</TargetHealth></member>"
            )
        return _result(query, f"<TargetHealthDescriptions>{items}</TargetHealthDescriptions>")

    def fails_every_check(self, arn):
        """Checks carry the PROXY header too, and kube-proxy cannot parse it."""
        if arn not in self._proxied:
            return False
        (group,) = self._account.elb.describe_target_groups(TargetGroupArns=[arn])["TargetGroups"]
        return group["HealthCheckProtocol"] == "HTTP" and group["HealthCheckPort"] != str(group["Port"])

    def _ModifyTargetGroupAttributes(self, query, forward):
        arn = query["TargetGroupArn"]
        asked = {name: query[key[:-3] + "Value"] for key, name in query.items() if key.endswith(".Key")}
        if asked.get("stickiness.enabled") == "true":
            (group,) = self._account.elb.describe_target_groups(TargetGroupArns=[arn])["TargetGroups"]
            if group["Protocol"] == "TLS":
                raise Failure("InvalidConfigurationRequest", "a TLS target group cannot be sticky")
        if on := asked.get("proxy_protocol_v2.enabled"):
            (self._proxied.add if on == "true" else self._proxied.discard)(arn)
        return forward()

    def _ModifyListener(self, query, forward):
        """moto cannot change a listener to TLS or UDP, so it gets a new one in its place."""
        if query.get("Protocol", "TCP") == "TCP":
            return forward()
        (old,) = self._account.elb.describe_listeners(ListenerArns=[query["ListenerArn"]])["Listeners"]
        self._account.elb.delete_listener(ListenerArn=old["ListenerArn"])
        place = {"LoadBalancerArn": old["LoadBalancerArn"], "Port": old["Port"]}
        status, reply = forward(query | place | {"Action": "CreateListener"})
        self.certificates[re.search(r"<ListenerArn>(.*?)<", reply.decode())[1]] = self.certificates.pop(
            old["ListenerArn"], set()
        )
        return status, reply.replace(b"CreateListener", b"ModifyListener")

    def _AddListenerCertificates(self, query, forward):
        if "Certificates.member.2.CertificateArn" in query:
            raise Failure("ValidationError", "one certificate for each call")
        self.certificates[query["ListenerArn"]].add(query["Certificates.member.1.CertificateArn"])
        return _result(query, "")

    def _RemoveListenerCertificates(self, query, forward):
        self.certificates[query["ListenerArn"]].discard(query["Certificates.member.1.CertificateArn"])
        return _result(query, "")

    def _DescribeListenerCertificates(self, query, forward):
        (listener,) = self._account.elb.describe_listeners(ListenerArns=[query["ListenerArn"]])["Listeners"]
        listed = [(listener["Certificates"][0]["CertificateArn"], "true")]
        listed += [(arn, "false") for arn in self.certificates[query["ListenerArn"]]]
        item = "<member><CertificateArn>{}</CertificateArn><IsDefault>{}</IsDefault></member>"
        return _result(
            query, f"<Certificates>{''.join(item.format(*each) for each in listed)}</Certificates>"
        )

    def _SetSubnets(self, query, forward):
        reply = self._account.elb.describe_load_balancers(LoadBalancerArns=[query["LoadBalancerArn"]])
        had = {zone["ZoneName"]: zone["SubnetId"] for zone in reply["LoadBalancers"][0]["AvailabilityZones"]}
        ids = [value for key, value in query.items() if key.startswith("Subnets.")]
        subnets = self._account.ec2.describe_subnets(SubnetIds=ids)["Subnets"]
        asked = {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in subnets}
        if any(had.get(zone, id_) != id_ or zone in self.leaving_zones for zone, id_ in asked.items()):
            raise Failure("InvalidConfigurationRequest", "the zone still has another subnet")
        if self.slow_zones:
            self.leaving_zones |= had.keys() - asked.keys()
        return forward()

    def _DescribeLoadBalancers(self, query, forward):
        status, reply = forward()
        state = b"provisioning" if self.provisioning else b"active"
        return status, re.sub(rb"(?<=<State><Code>)\w+", state, reply)

    def _DescribeTargetGroups(self, query, forward):
        status, reply = forward()
        if status != 200:
            return status, reply
        root = ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", reply))
        groups = [ElementTree.tostring(group, "unicode") for group in root.find("*/TargetGroups")]
        end = int(query.get("Marker", 0)) + self.page_size
        marker = f"<NextMarker>{end}</NextMarker>" * (end < len(groups))
        return _result(
            query, f"<TargetGroups>{''.join(groups[end - self.page_size : end])}</TargetGroups>{marker}"
        )

    def _DescribeTags(self, query, forward):
        if "ResourceArns.member.21" in query:
            raise Failure("ValidationError", "more than 20 resources")
        return forward()

    def _DeleteLoadBalancer(self, query, forward):
        if self._account.attributes(query["LoadBalancerArn"])["deletion_protection.enabled"] == "true":
            raise Failure("OperationNotPermitted")
        return forward()

    def _DeleteSecurityGroup(self, query, forward):
        group = query["GroupId"]
        in_use = any(group in balancer.get("SecurityGroups", ()) for balancer in self._account.balancers())
        if in_use or any(rule[-1] == group for rule in self._account.node_rules()):
            raise Failure("DependencyViolation")
        return forward()


def _result(query, content):
    action = query["Action"]
    return 200, f"<{action}Response><{action}Result>{content}</{action}Result></{action}Response>".encode()
