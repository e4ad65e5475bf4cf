"""Hetzner's own SDK and the adapter share one fake, so that the fake is more than the adapter's mirror."""

import pytest
from hcloud import APIException, Client
from hcloud.load_balancer_types import LoadBalancerType
from hcloud.load_balancers import (
    LoadBalancerAlgorithm,
    LoadBalancerHealthCheck,
    LoadBalancerService,
    LoadBalancerTarget,
    LoadBalancerTargetIP,
    LoadBalancerTargetLabelSelector,
)
from hcloud.locations import Location
from hcloud.networks import Network
from hcloud.servers import Server

from lbsync.provider import HealthCheck, Target
from tests.providers.hetzner.fake import DEDICATED_IP, NETWORK, SERVERS, TOKEN
from tests.providers.rest import ids, served, service_spec


@pytest.fixture
def sdk(fake, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with served(fake) as url:
        yield Client(TOKEN, api_endpoint=f"{url}/v1", poll_interval=0.001).load_balancers


def tcp_service(port, node_port):
    check = LoadBalancerHealthCheck(protocol="tcp", port=node_port, interval=15, timeout=10, retries=3)
    return LoadBalancerService("tcp", port, node_port, proxyprotocol=False, health_check=check)


def create(sdk, name="by-sdk"):
    made = sdk.create(name, LoadBalancerType(name="lb11"), location=Location(name="nbg1"))
    made.action.wait_until_finished()
    return made.load_balancer


async def test_the_sdk_reads_what_the_adapter_made(provider, sdk):
    spec = service_spec(local=True, health_check=HealthCheck(32000))
    made = await provider.ensure(spec)
    await provider.update_targets(spec, [Target(f"hcloud://{SERVERS[0]}"), Target(DEDICATED_IP)], [])

    [balancer] = sdk.get_all(label_selector=f"lbsync.io/uid={spec.owner.uid}")
    [service], [server, dedicated] = balancer.services, balancer.targets
    assert (service.protocol, service.listen_port, service.destination_port) == ("tcp", 80, 30080)
    assert (service.health_check.port, service.health_check.http.path) == (32000, "/healthz")
    assert (server.server.id, server.use_private_ip, dedicated.ip.ip) == (SERVERS[0], True, DEDICATED_IP)
    addresses = [balancer.public_net.ipv4.ip, balancer.public_net.ipv6.ip, balancer.private_net[0].ip]
    assert addresses == [ingress.ip for ingress in made.ingress]

    await provider.delete(spec.owner)
    assert sdk.get_all() == []


async def test_the_adapter_reads_what_the_sdk_made(provider, sdk, fake):
    fake.servers[SERVERS[1]]["labels"] = {"role": "edge"}
    balancer = create(sdk)
    balancer.attach_to_network(Network(id=NETWORK)).wait_until_finished()
    balancer.add_service(tcp_service(80, 30080)).wait_until_finished()
    for target in (
        LoadBalancerTarget("server", server=Server(id=SERVERS[0]), use_private_ip=True),
        LoadBalancerTarget("ip", ip=LoadBalancerTargetIP(DEDICATED_IP)),
        LoadBalancerTarget("label_selector", label_selector=LoadBalancerTargetLabelSelector("role=edge")),
    ):
        balancer.add_target(target).wait_until_finished()

    seen = await provider.observe(spec := service_spec(attach=str(balancer.id)))
    selected = f"hcloud://{SERVERS[1]} selected by role=edge"
    assert ids(seen.targets) == [DEDICATED_IP, f"hcloud://{SERVERS[0]}", selected]
    assert list(seen.health_checks) == [HealthCheck(30080, "")]

    await provider.update_targets(spec, [], seen.targets)
    assert sdk.get_by_id(balancer.id).targets == []


async def test_the_adapter_undoes_what_the_sdk_changed(provider, sdk):
    await provider.ensure(spec := service_spec(80, 443))
    [balancer] = sdk.get_all()
    for change in (
        lambda: balancer.update_service(tcp_service(80, 31000)),
        lambda: balancer.delete_service(LoadBalancerService(listen_port=443)),
        lambda: balancer.add_service(tcp_service(22, 22)),
        lambda: balancer.change_algorithm(LoadBalancerAlgorithm("least_connections")),
    ):
        change().wait_until_finished()
        assert not (await provider.observe(spec)).configured
        assert (await provider.ensure(spec)).configured
    services = sdk.get_by_id(balancer.id).services
    assert {service.listen_port: service.destination_port for service in services} == {80: 30080, 443: 30443}


def test_the_sdk_understands_the_fake_s_pages_locks_and_errors(sdk, fake):
    for n in range(51):
        fake.create(f"lb-{n}", location="fsn1")
    assert len(sdk.get_all()) == 51
    balancer, target = create(sdk), LoadBalancerTarget("server", server=Server(id=SERVERS[0]))
    balancer.add_target(target)
    for code, call in (
        ("locked", lambda: balancer.add_target(target)),
        ("target_already_defined", lambda: balancer.add_target(target)),
        ("uniqueness_error", lambda: create(sdk)),
        ("not_found", lambda: sdk.get_by_id(1)),
    ):
        with pytest.raises(APIException) as caught:
            call()
        assert caught.value.code == code
