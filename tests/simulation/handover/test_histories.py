import pytest

from lbsync.core.handover import gates, nodes, planner, serving
from lbsync.core.handover.mark import Phase
from lbsync.engine.handover import slices
from tests.simulation.handover.history import run_history


@pytest.mark.parametrize("seeds", [range(50), [54, 88, 390, 583, 630, 983, 1211, 1929, 4658]], ids=str)
def test_random_histories_keep_every_promise(seeds):
    assert {seed: broken[0] for seed in seeds if (broken := run_history(seed))} == {}


def without(phase, *dropped):
    return lambda patch: patch.setitem(
        gates.GATES, phase, [g for g in gates.GATES[phase] if g not in dropped]
    )


def trust_any_ready_pod(patch):
    patch.setattr(serving, "serves_from", lambda *_: 0)


def never_finish(patch):
    patch.setitem(gates.GATES, Phase.FINISH, [lambda held: gates.Wait("a request", "")])
    patch.setattr(planner, "_why_called_off", lambda held: "")


def leave_the_slices(patch):
    outdated = slices.Slices.outdated
    patch.setattr(slices.Slices, "outdated", lambda self: {k: v for k, v in outdated(self).items() if v})


def skip_the_nodes_pools(patch):
    patch.setattr(nodes, "NODE_GATES", ())


@pytest.mark.parametrize(
    ("plant", "symptom", "first_seed"),
    [
        (without(Phase.WAIT, gates.replacement_serves), "fail", 0),
        (without(Phase.WAIT, gates.budget_allows), "past its budget", 0),
        (without(Phase.DRAIN, gates.pools_stopped_sending), "fail", 525),
        (without(Phase.DRAIN, gates.shown_as_terminating), "fail", 0),
        (without(Phase.DRAIN, gates.kube_proxy_noticed), "fail", 0),
        (without(Phase.DRAIN, gates.balancers_noticed), "fail", 0),
        (without(Phase.FINISH, gates.drainer_asked_again), "but not with it", 15),
        (trust_any_ready_pod, "fail", 15),
        (never_finish, "but not with it", 15),
        (leave_the_slices, "is left changed", 0),
        (skip_the_nodes_pools, "still sends it traffic", 132),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, symptom, first_seed):
    plant(monkeypatch)
    seeds = range(first_seed, first_seed + 2000)
    assert any(symptom in sentence for seed in seeds for sentence in run_history(seed))
