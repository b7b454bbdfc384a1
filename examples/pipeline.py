"""Fetch, parse and write, as three stages joined by bounded channels. Needs aiohttp.

The network runs on queue="io", a real asyncio loop; parsing on the CPU workers; writing on queue="blocking".
A slow stage fills its channel and so holds back the one before it.
"""

import json
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web

import fastq

PAGES = 100
CONNECTIONS = 8
PARSERS = 2


@asynccontextmanager
async def local_server() -> AsyncIterator[str]:
    """Stands in for a real service. Yields its address."""

    async def page(request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        return web.json_response({"page": number, "readings": list(range(number))})

    app = web.Application()
    app.router.add_get("/pages/{number}", page)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def fetch(session: aiohttp.ClientSession, numbers: Iterator[int], bodies: fastq.Channel[bytes]) -> None:
    for number in numbers:
        async with session.get(f"/pages/{number}") as response:
            await bodies.send(await response.read())


async def fetch_all(bodies: fastq.Channel[bytes]) -> None:
    numbers = iter(range(PAGES))
    async with local_server() as address, aiohttp.ClientSession(address, raise_for_status=True) as session:
        await fastq.gather(*(fastq.spawn(fetch(session, numbers, bodies), queue="io") for _ in range(CONNECTIONS)))
    bodies.close()


async def parse(bodies: fastq.Channel[bytes], rows: fastq.Channel[str]) -> None:
    async for body in bodies:
        page = json.loads(body)
        await rows.send(f"{page['page']},{sum(page['readings'])}\n")


async def parse_all(bodies: fastq.Channel[bytes], rows: fastq.Channel[str]) -> None:
    await fastq.gather(*(parse(bodies, rows) for _ in range(PARSERS)))
    rows.close()


async def write_all(rows: fastq.Channel[str], path: Path) -> None:
    with path.open("w") as file:
        async for row in rows:
            file.write(row)


def main() -> None:
    bodies: fastq.Channel[bytes] = fastq.Channel(16)
    rows: fastq.Channel[str] = fastq.Channel(16)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "totals.csv")
        with fastq.TaskGroup() as stages:  # if one stage fails, the others are cancelled
            stages.spawn(fetch_all(bodies), queue="io")
            stages.spawn(parse_all(bodies, rows))
            stages.spawn(write_all(rows, path), queue="blocking")
        totals = [int(line.split(",")[1]) for line in path.read_text().splitlines()]
    print(f"wrote {len(totals)} rows, which add up to {sum(totals)}")


if __name__ == "__main__":
    main()
