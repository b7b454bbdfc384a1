import asyncio

import pytest
from support import PATIENCE

import fastq

HOSTS = {
    "worker": lambda coroutine: fastq.spawn(coroutine).join(PATIENCE),
    "block_on": lambda coroutine: fastq.block_on(coroutine),
    "asyncio": asyncio.run,
}


@pytest.fixture(params=HOSTS)
def run(request, rt):
    """`run(coroutine)` gives its result, in each of the places where the primitives promise to work."""
    return HOSTS[request.param]


@pytest.fixture
def park(solo):
    """`park(coroutine)` spawns it on a lone worker, and returns its task once it is at its first wait."""

    def park(coroutine):
        task = solo.spawn(coroutine)
        solo.spawn(int).join(PATIENCE)
        return task

    return park
