"""After any sequence of events, the incremental index equals a computation from scratch."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from lbsync.core.cluster.node_rules import Rules
from lbsync.core.cluster.state import ClusterState
from lbsync.core.decide.decision import Members, decide
from lbsync.core.model.objects import Endpoint, Node, Service, Slice, Taint
from lbsync.core.model.target_set import TargetSet
from tests.core import oracle
from tests.lab.objects import AUTOSCALER, EXCLUDE

V4, V6 = [f"192.0.2.{n}" for n in range(5)], ["2001:db8::1", "2001:db8::2"]
KEYS = "default/one", "default/two"


def sequence_of_events(rng):
    """Drawn with plain random choices: nested strategies would take most of the test's time."""

    def node():
        labels = {"pool": rng.choice("xy")} | rng.choice([{}, {}, {}, {EXCLUDE: ""}, {EXCLUDE: "karpenter"}])
        taint = rng.choice([None, None, None, AUTOSCALER, AUTOSCALER, oracle.SHUT_DOWN, oracle.UNINITIALIZED])
        return Node(
            name=rng.choice("abcde"),
            labels=labels,
            taints=(Taint(taint),) if taint else (),
            cordoned=rng.random() < 0.4,
            ready=rng.random() < 0.7,
            ipv4=rng.choice([*V4, None]),
            ipv6=rng.choice([*V6, None]),
        )

    def service():
        notes = [{}, {}, {"lbsync.io/node-selector": "pool=x"}, {"lbsync.io/cordoned-nodes": "keep"}]
        return Service(
            namespace="default",
            name=rng.choice(["one", "two"]),
            local=rng.random() < 0.6,
            families=rng.choice([("IPv4",), ("IPv4",), ("IPv6", "IPv4")]),
            annotations=rng.choice(notes),
        )

    def piece():
        states = [(True, False), (True, False), (False, False), (False, True)]
        endpoints = [Endpoint(rng.choice("pqr"), rng.choice("abcde"), *rng.choice(states)) for _ in range(3)]
        return Slice(key=rng.choice("123"), service=rng.choice(KEYS), endpoints=tuple(endpoints))

    for _ in range(60):
        yield rng.choice([node, node, node, service, piece])(), rng.random() < 0.15


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_the_index_equals_a_computation_from_scratch(rng):
    index, state = ClusterState(Rules()), {Node: {}, Service: {}, Slice: {}}
    members = rng.choice([None, frozenset(rng.sample(V4 + V6, 3))])
    present = Members(None if members is None else TargetSet(plus=members))
    before = {}
    for item, is_deleted in sequence_of_events(rng):
        kind = type(item).__name__.lower()
        if is_deleted:
            state[type(item)].pop(item.key, None)
            affected = getattr(index, f"drop_{kind}")(item.key)
        else:
            state[type(item)][item.key] = item
            affected = getattr(index, f"put_{kind}")(item)

        nodes, slices = list(state[Node].values()), list(state[Slice].values())
        for key, service in state[Service].items():
            decision = decide(index, key, present)
            by_family = {f: oracle.verdicts(nodes, service, slices, members, f) for f in service.families}
            for family, expected in by_family.items():
                found = {node.name: decision.verdict(node.name, family) for node in nodes}
                assert {name: (v.eligible, v.reason) for name, v in found.items()} == expected
            targets = oracle.addresses(nodes, service, slices, members)
            assert sorted(decision.targets) == sorted(targets)
            backends = {
                name for verdicts in by_family.values() for name, (is_in, _) in verdicts.items() if is_in
            }
            assert decision.backends() == sorted(backends)
            reasons = Counter(reason for is_in, reason in by_family[service.families[0]].values() if is_in)
            if all(len({each.node for each in index.nodes.sharing(t)}) == 1 for t in index.nodes.ids):
                assert decision.count_by_reason() == reasons
            assert before.get(key) == targets or key == item.key or key in affected
            before[key] = targets


@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_the_shortcuts_of_a_handover_equal_a_look_at_every_node(rng):
    index = ClusterState(Rules())
    for item, is_deleted in sequence_of_events(rng):
        kind = type(item).__name__.lower()
        getattr(index, f"{'drop' if is_deleted else 'put'}_{kind}")(item.key if is_deleted else item)
        index.put_handover(rng.choice(KEYS), frozenset(rng.sample("abcde", rng.randrange(3))))
        if rng.random() < 0.5:
            continue
        for key, followed in index.followed.items():
            decision, names = decide(index, key), sorted(index.nodes.by_name)
            assert decision.backends() == [name for name in names if decision.verdict(name).eligible]
            verdicts = (decision.verdict(name, followed.service.families[0]) for name in names)
            assert decision.count_by_reason() == Counter(each.reason for each in verdicts if each.eligible)


def test_an_event_that_decides_nothing_affects_no_service():
    index = ClusterState(Rules()).load(
        [Node(name="a", ipv4=V4[0])], [Service(namespace="default", name="one")], []
    )
    assert index.put_node(Node(name="a", ipv4=V4[0], labels={"colour": "blue"})) == set()
    assert index.put_slice(Slice(key="1", service=KEYS[0], endpoints=(Endpoint("p", "a"),))) == set()

    index.put_service(Service(namespace="default", name="one", local=True))
    assert decide(index, KEYS[0]).hosts.keys() == {"a"}
    assert index.put_slice(Slice(key="1", service=KEYS[0], endpoints=(Endpoint("new-pod", "a"),))) == set()


small_sets = st.frozensets(st.sampled_from("abcdef"))


@given(small_sets, small_sets, small_sets, small_sets, small_sets)
def test_shared_sets_behave_as_sets(first, second, base, other_base, probe):
    one = TargetSet(plus=first).rebased(other_base).rebased(base)
    two = TargetSet(other_base).changed(second, other_base - second)
    assert sorted(one) == sorted(first) and len(one) == len(first)
    assert one - two == first - second
    assert sorted(one | two) == sorted(first | second)
    assert one.lacking(probe) == probe - first == {item for item in probe if item not in one}
    assert sorted(one.changed(second, probe)) == sorted((first | second) - probe)
