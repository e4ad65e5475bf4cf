"""/healthz, /readyz and /metrics."""

from collections.abc import Callable

from aiohttp import web

from lbsync.engine.report.metrics import Metrics


def probes(problems: Callable[[], list[str]], metrics: Metrics) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        # A dead task ends the process, and a restart cannot mend an API outage: answering is enough.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        found = problems()
        return web.Response(text="\n".join(found or ["ok"]) + "\n", status=503 if found else 200)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": "text/plain; version=0.0.4"})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    return app
