"""What the controller publishes, and what a command makes of it."""

from datetime import UTC, datetime

import pytest

from lbsync.app.loading.controller import heard
from lbsync.app.published.document import KEY, STALE_AFTER, NodeSet, PoolStatus, Published, decode, encode
from lbsync.app.published.pools import node_set
from lbsync.app.service_summary import summary_of
from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.model.objects import Endpoint, Node, Service, Slice
from lbsync.core.model.target_set import TargetSet
from lbsync.kube.resources.leases import Lease
from lbsync.settings.groups import Settings

NOW = 1_800_000_000
NODES = [f"ip-10-100-{n // 250}-{n % 250}.ap-southeast-2.compute.internal" for n in range(5000)]
VERSION_1 = (
    '{"version":1,"writtenAt":1800000000,"settings":{"min-backends":["3"],"max-shrink":["7"]},'
    '"provider":"aws","times":{"start_seconds":5,"notice_seconds":6,"stop_seconds":7},'
    '"pools":{"shop/web":{"readAt":1799999990,"members":3,"healthy":2,"failing":1,"failingNodes":["b"],'
    '"held":1,"heldNodes":{"c":"ShrinkLimit"},"nodeSet":0}},"nodeSets":[{"names":["d"],"allBut":true}]}'
)


def given(**flags):
    return Settings({name.replace("_", "-"): [(name, text)] for name, text in flags.items()})


def lease(namespace, renewed=NOW):
    moment = datetime.fromtimestamp(renewed, UTC)
    fields = {"name": "l", "version": "1", "holder": "h", "acquired": moment, "renewed": moment}
    return Lease(namespace=namespace, seconds=15, **fields)


def large(key_of, pool_of, node_sets=()):
    pools = {key_of(n): pool_of(n) for n in range(1000)}
    whole = Published(
        version=1, written_at=NOW, settings=given().published(), pools=pools, node_sets=tuple(node_sets)
    )
    encoded = encode(whole)
    assert len(encoded) < 250 << 10  # which leaves room for the ConfigMap around it
    return decode(encoded.decode())


def usual_key(n):
    return f"team-{n % 50}-production/storefront-checkout-{n}"


def test_a_large_cluster_fits_whole():
    def pool(n):
        failing = {"failing": 2, "failing_nodes": tuple(NODES[:2])} if n < 300 else {}
        return PoolStatus(read_at=NOW, members=4850, healthy=4848, node_set=0, **failing)

    found = large(usual_key, pool, [NodeSet(names=tuple(NODES[-150:]), all_but=True)])
    assert list(found.pools.values()) == [pool(n) for n in range(1000)]


def test_names_give_way_when_everything_is_wrong_and_the_counts_stay():
    lists = {"failing_nodes": tuple(NODES[:200]), "held_nodes": dict.fromkeys(NODES[:200], "ShrinkLimit")}
    found = large(
        usual_key,
        lambda n: PoolStatus(read_at=NOW, members=5000, failing=5000, held=2500, node_set=n, **lists),
        [NodeSet(names=tuple(NODES[n : n + 200])) for n in range(1000)],
    )
    assert [(each.failing, each.held) for each in found.pools.values()] == [(5000, 2500)] * 1000


def test_with_the_longest_names_the_services_in_trouble_stay():
    def pool(n):
        counts = {"members": 10_000, "healthy": 10_000, "unknown": 10_000}
        return PoolStatus(read_at=NOW, failing=n // 990, node_set=0, **counts)

    def key(n):
        return f"{'n' * 63}/{n:0200}"

    found = large(key, pool, [NodeSet()])
    assert found.left_out == 1000 - len(found.pools) > 0
    assert {key(n) for n in range(990, 1000)} <= found.pools.keys()


def test_no_provider_option_is_published_or_taken():
    theirs = given(provider="webhook", provider_option="token=hunter2", kubeconfig="/k", node_selector="a=b")
    assert "hunter2" not in str(theirs.published()) and "/k" not in str(theirs.published())
    ours = given().over({**theirs.published(), "provider": ["aws"], "kubeconfig": ["/x"], "later": ["1"]})
    assert (ours.rules, ours.provider, ours.access.kubeconfig) == (theirs.rules, None, "")


def test_version_1_is_read_and_a_flag_overrides_it():
    settings, published, notes = heard(given(max_shrink="2"), {"net": {KEY: VERSION_1}}, [lease("net")], NOW)
    assert (str(settings.rules.floor), str(settings.rules.max_shrink)) == ("3", "2")
    assert published.balancer_times.notice == 6 and not notes

    nodes = [Node(name=name, ipv4=f"192.0.2.{n}") for n, name in enumerate("abcd")]
    web = Service(namespace="shop", name="web", type="LoadBalancer")
    summary = summary_of(ClusterState(Rules()).load(nodes, [web], ()), web, published)
    assert (summary.member_nodes(), summary.held) == (["a", "b", "c"], {"c": "ShrinkLimit"})
    assert summary.health() == {"a": "healthy", "b": "unhealthy", "c": "healthy"}


@pytest.mark.parametrize(("counts", "down"), [({}, True), ({"healthy": 1}, False), ({"unknown": 1}, False)])
def test_a_pool_is_down_from_the_first_reading_in_which_every_member_fails(counts, down):
    pool = PoolStatus(read_at=NOW, members=2, **counts)  # none has failed for long enough to be named
    web = Service(namespace="shop", name="web", type="LoadBalancer")
    piece = Slice(
        key="shop/web-1", service=web.key, family="IPv4", endpoints=(Endpoint("a", "web-1", True, False),)
    )
    cluster = ClusterState(Rules()).load([Node(name="a", ipv4="192.0.2.1")], [web], [piece])
    published = Published(version=1, written_at=NOW, pools={web.key: pool})
    assert summary_of(cluster, web, published).none_healthy == down


@pytest.mark.parametrize(
    ("texts", "leases", "said"),
    [
        ({}, [], "No controller has published"),
        ({"tenant": VERSION_1}, [lease("net")], "No controller has published"),
        ({"tenant": VERSION_1}, [], "Anyone could have made .* in tenant"),
        ({"a": VERSION_1, "b": VERSION_1}, [lease("a"), lease("b")], "a, b each have a ConfigMap"),
        ({"net": '{"version": 2, "pools": 1}'}, [lease("net")], "format version 2"),
        ({"net": "[" * 5000}, [lease("net")], "cannot be read"),
        ({"net": VERSION_1.replace('["3"]', '["many"]')}, [lease("net")], "its min-backends"),
    ],
)
def test_what_cannot_be_trusted_is_not_used(texts, leases, said):
    with pytest.raises(ValueError, match=said):
        heard(given(), {namespace: {KEY: text} for namespace, text in texts.items()}, leases, NOW)


@pytest.mark.parametrize(("own", "flags"), [("kube-system", {}), ("net", {"leader_elect_namespace": "net"})])
def test_with_no_lease_only_the_namespace_that_the_user_names_counts(own, flags):
    _, published, _ = heard(given(**flags), {own: {KEY: VERSION_1}, "a-tenant": {KEY: "{}"}}, [], NOW)
    assert published.provider == "aws"


def test_of_a_stale_one_only_the_settings_count():
    found, leases = {"a": {KEY: VERSION_1}, "b": {}}, [lease("a", NOW + 500), lease("b")]
    settings, published, [note] = heard(given(), found, leases, NOW + 500)
    assert STALE_AFTER < 500 and "8m ago. It is stale" in note
    assert (published.pools, str(settings.rules.floor)) == ({}, "3")


@pytest.mark.parametrize(("members", "names", "all_but"), [(2, 2, False), (498, 2, True), (250, None, None)])
def test_members_are_named_by_the_shorter_list(members, names, all_but):
    nodes = [Node(name=f"n{n}", ipv4=f"10.0.{n // 250}.{n % 250}", ipv6=f"fd00::{n:x}") for n in range(500)]
    cluster = ClusterState(Rules()).load(nodes, (), ())
    found = node_set(cluster.nodes, ("IPv4",), TargetSet(plus=frozenset(n.ipv4 for n in nodes[:members])))
    assert (found and len(found.names), found and found.all_but) == (names, all_but)
