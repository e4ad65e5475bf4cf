"""Both faces, and the harness's own routes, on one port."""

import sys
from collections.abc import Callable

from aiohttp import web

from benchmarks.cloud.elb import ElbFace
from benchmarks.cloud.state import Cloud
from benchmarks.cloud.webhook import WebhookFace


def application() -> web.Application:
    cloud = Cloud()
    commands: dict[str, Callable[..., object]] = {
        "seed": cloud.seed,
        "expect": cloud.expect,
        "status": cloud.status,
        "calls": lambda: cloud.calls,
    }

    async def control(request: web.Request) -> web.Response:
        return web.json_response(commands[request.match_info["command"]](**await request.json()))

    app = web.Application(client_max_size=2**26)
    app.add_routes([*WebhookFace(cloud).routes, *ElbFace(cloud).routes])
    app.router.add_post("/control/{command}", control)
    return app


if __name__ == "__main__":
    web.run_app(application(), host="127.0.0.1", port=int(sys.argv[1]), backlog=1024, access_log=None)
