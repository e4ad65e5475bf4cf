import pytest

from lbsync.core.handover.balancers import BalancerTimes, balancer_times
from lbsync.core.model.annotations import read_options
from lbsync.core.model.objects import Service

AWS = "service.beta.kubernetes.io/aws-load-balancer-"
KEEP = "target_health_state.unhealthy.connection_termination.enabled=false"
NLB = {f"{AWS}type": "nlb"}


def times(provider_id="", own=None, local=True, **fields):
    service = Service(namespace="shop", name="web", local=local, **fields)
    return balancer_times(service, read_options(service.annotations), provider_id, own)


@pytest.mark.parametrize(
    ("service", "notice", "start", "source"),
    [
        ({}, 30, 30, "unknown"),
        ({"provider_id": "aws:///a/i-1", "class_name": "example.com/lb"}, 30, 30, "unknown"),
        ({"provider_id": "aws:///a/i-1"}, 80, 40, "Classic"),
        ({"annotations": NLB}, 60, 60, "NLB"),
        ({"annotations": NLB | {f"{AWS}healthcheck-interval": "30"}}, 120, 120, "NLB"),
        ({"annotations": NLB | {f"{AWS}healthcheck-interval": "9" * 5000}}, 60, 60, "NLB"),
        ({"finalizers": ("gke.networking.io/l4-netlb-v2",), "provider_id": "gce://p/z/n"}, 19, 16, "GKE"),
        ({"provider_id": "gce://p/z/n"}, 42, 26, "Google"),
        ({"provider_id": "azure:///subscriptions/s"}, 20, 20, "Azure"),
        ({"provider_id": "digitalocean://1"}, 17, 23, "DigitalOcean"),
        ({"provider_id": "ocid1.instance.oc1"}, 45, 45, "Oracle"),
        ({"annotations": {"lbsync.io/notice-time": "4s"}}, 4, 30, "lbsync.io/notice-time, and the default"),
        ({"annotations": {"lbsync.io/notice-time": "soon"}}, 30, 30, "unknown"),
        (
            {"annotations": NLB | {"lbsync.io/notice-time": "0s", "lbsync.io/start-time": "1m"}},
            0,
            60,
            "its annotations",
        ),
        (
            {"annotations": NLB, "own": BalancerTimes(notice=7, start=9, source="the provider")},
            7,
            9,
            "the provider",
        ),
    ],
    ids=lambda value: str(value)[:60],
)
def test_the_times_come_from_the_annotations_the_provider_or_the_controller(service, notice, start, source):
    found = times(**service)
    assert (found.notice, found.start) == (notice, start)
    assert source in found.source


@pytest.mark.parametrize(
    "service",
    [
        {"annotations": {f"{AWS}type": "external", f"{AWS}nlb-target-type": "ip"}},
        {"annotations": {f"{AWS}type": "nlb-ip"}},
        {"class_name": "eks.amazonaws.com/nlb"},
    ],
)
def test_pods_as_targets_are_recognised_under_either_policy(service):
    assert times(local=False, **service).targets_pods
    assert not times(local=False, annotations=NLB).targets_pods


@pytest.mark.parametrize(
    ("service", "remedy"),
    [
        ({"annotations": {"metallb.io/ip-allocated-from-pool": "a"}}, {}),
        ({"class_name": "kube-vip.io/kube-vip-class"}, {}),
        ({"provider_id": "hcloud://1"}, {"load-balancer.hetzner.cloud/health-check-port": "32000"}),
        ({"provider_id": "openstack:///1"}, {"loadbalancer.openstack.org/enable-health-monitor": "true"}),
        (
            {"class_name": "service.k8s.aws/nlb"},
            {f"{AWS}target-group-attributes": KEEP},
        ),
    ],
)
def test_a_local_service_that_cannot_be_lossless_has_a_caveat_until_it_is_mended(service, remedy):
    assert times(**service).caveat
    assert not times(local=False, **service).caveat
    if remedy:
        assert not times(annotations=remedy, **service).caveat
