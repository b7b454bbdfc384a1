"""An aiohttp service whose interactive requests overtake a batch job on the same threads.

It serves on loopback, plays its own client, and stops. Needs aiohttp.
"""

import asyncio
import hashlib
import time

from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

import fastq

BACKLOG = 10_000


def derive_key(password: str) -> str:
    """A few milliseconds of CPU: too long for the event loop's own thread."""
    return hashlib.pbkdf2_hmac("sha256", password.encode(), b"example salt", 10_000).hex()


class Service:
    def __init__(self) -> None:
        self.batch: list[fastq.Task[str]] = []

    async def start_batch(self, _request: web.Request) -> web.Response:
        self.batch += [fastq.spawn(derive_key, f"user {n}") for n in range(BACKLOG)]
        return web.Response(status=202)

    async def cancel_batch(self, _request: web.Request) -> web.Response:
        for task in self.batch:
            task.cancel()
        outcomes = await fastq.try_gather(*self.batch)
        self.batch = []
        return web.json_response({"finished": sum(outcome.ok for outcome in outcomes)})

    async def key(self, request: web.Request) -> web.Response:
        key = await fastq.spawn(derive_key, await request.text(), priority=fastq.HIGH)
        return web.json_response({"key": key, "backlog": fastq.current_runtime().stats()["low"].queued})


async def main() -> None:
    service, app = Service(), web.Application()
    app.router.add_post("/batch", service.start_batch)
    app.router.add_delete("/batch", service.cancel_batch)
    app.router.add_post("/key", service.key)
    async with TestServer(app) as server, ClientSession(server.make_url(""), raise_for_status=True) as client:
        await client.post("/batch")
        for n in range(5):
            start = time.perf_counter()
            reply = await (await client.post("/key", data=f"visitor {n}")).json()
            elapsed = (time.perf_counter() - start) * 1e3
            print(f"key {reply['key'][:12]} in {elapsed:.1f} ms, ahead of {reply['backlog']} batch tasks")
        reply = await (await client.delete("/batch")).json()
        print(f"batch cancelled after {reply['finished']} of {BACKLOG}")


if __name__ == "__main__":
    asyncio.run(main())
