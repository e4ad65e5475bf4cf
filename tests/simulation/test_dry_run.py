"""On random clusters, what the dry run logs is what the live engine then does."""

import asyncio
import random
from collections import defaultdict

import structlog

from lbsync.core.cluster.node_rules import Rules
from lbsync.provider import ProviderError
from tests.simulation.clock import run_on_virtual_time
from tests.simulation.history import History


def diffs(records):
    """By Service: the actions on its load balancer, and each target that is added or removed."""
    found = defaultdict(set)
    for record in records:
        if record["event"] == "balancer.diff":
            found[record["service"]].add((record["action"], record.get("pool")))
        elif record["event"] == "backends.diff":
            found[record["service"]] |= {
                (how, each["target"]) for how in ("add", "remove") for each in record[how]
            }
        elif record["event"] == "backends.held":  # these go once the adds of the same plan are in
            waiting = (each for each in record["held"] if each["hold"] != "WouldEmpty")
            found[record["service"]] |= {("remove", each["target"]) for each in waiting}
    return {service: changes for service, changes in found.items() if changes}


def unreadable(prefix):
    def before_call(call):
        if call.method == "observe" and call.balancer.startswith(prefix):
            raise ProviderError("it cannot be read")

    return before_call


async def predicted_and_done(seed):
    history, rng = History(seed, calm=True), random.Random(seed)
    world = history.world
    world.rules = Rules(removal_delay=0)  # a dry run cannot start a wait that begins with an add
    moves = [history.change_node, history.move_pods, history.join_or_leave, *[history.change_service] * 2]
    async with world:
        world.add_nodes("abcd", labels={"pool": "edge"})
        for dry_runs in (False, False, True):
            for _ in range(rng.randint(3, 15)):
                rng.choice(moves)()
            if dry_runs and rng.random() < 0.4:
                history.provider.before_call = unreadable(rng.choice(["pool-1", "pool-2", "sim/"]))
            with structlog.testing.capture_logs() as predicted:
                if dry_runs:
                    history.provider.calls.clear()
                    await run_for_a_while(world, dry_run=True)
                    assert not any(call.writes for call in history.provider.calls)
            with structlog.testing.capture_logs() as done:
                await run_for_a_while(world, dry_run=False)
    return diffs(predicted), diffs(done)


async def run_for_a_while(world, dry_run):
    world.start(dry_run)
    await asyncio.sleep(20)
    await world.stop()


def test_the_dry_run_predicts_what_live_then_does():
    results = {seed: run_on_virtual_time(predicted_and_done(seed)) for seed in range(400)}
    assert {seed: pair for seed, pair in results.items() if pair[0] != pair[1]} == {}
    seen = {kind for _, done in results.values() for changes in done.values() for kind, _ in changes}
    assert seen == {"create", "update", "delete", "detach", "add", "remove"}
