import asyncio

import pytest


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    """`asyncio.run`, on each event loop."""
    return asyncio.run if request.param == "asyncio" else pytest.importorskip("uvloop").run
