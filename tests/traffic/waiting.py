"""How long the lab waits."""

from tests.lab.processes import eventually

PATIENCE = 150
"""Seconds for any one step. It is far below `--handover-timeout`, so a hold that runs out fails the run."""


async def until(check):
    return await eventually(check, PATIENCE, interval=0.25)


async def until_none(find):
    async def none():
        assert not (found := await find()), found
        return True

    await until(none)
