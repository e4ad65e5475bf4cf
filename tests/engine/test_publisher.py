"""The leader's ConfigMap follows the engine, at a bounded rate."""

import asyncio
from contextlib import asynccontextmanager

from lbsync.app.published.document import HEARTBEAT, KEY, decode
from lbsync.app.published.publisher import publish
from lbsync.kube.access import ApiError
from lbsync.settings.groups import Settings


class Writes(list):
    refusing = False

    async def send(self, method, path, action, body, content_type):
        if self.refusing:
            raise ApiError("missing permission to patch configmaps", 403)
        self.append(decode(body["data"][KEY]))

    def left_out(self):
        return self[-1].nodes_of(self[-1].pools["default/web"]).names


@asynccontextmanager
async def publishing(world):
    world.add_nodes("def")
    world.add_service("web")
    world.start()
    writes = Writes()
    task = asyncio.create_task(publish(writes, Settings({}), world.engine))
    await asyncio.sleep(20)
    yield writes
    assert not task.done()
    task.cancel()


async def test_it_writes_for_a_change_and_otherwise_only_to_show_life(world):
    async with publishing(world) as writes:
        world.change_node("b", cordoned=True)
        await asyncio.sleep(2)
        assert writes.left_out() == ("b",)
        writes.clear()
        await asyncio.sleep(20 * HEARTBEAT)
        assert 19 <= len(writes) <= 20


async def test_a_flapping_node_costs_one_write_a_second_at_most(world):
    async with publishing(world) as writes:
        writes.clear()
        for turn in range(100):
            world.change_node("b", cordoned=turn % 2 == 0)
            await asyncio.sleep(0.3)
        assert 10 < len(writes) <= 31


async def test_a_refusal_stops_nothing_and_is_tried_again(world):
    async with publishing(world) as writes:
        writes.refusing = True
        world.change_node("b", cordoned=True)
        await asyncio.sleep(100)
        assert (world.members("web"), writes.left_out()) == ("acdef", ())
        writes.refusing = False
        await asyncio.sleep(HEARTBEAT)
        assert writes.left_out() == ("b",)
