"""The examples of the basics print exactly this."""

from pathlib import Path

import pytest
from support import run_script

EXAMPLES = Path(__file__).parents[1] / "examples"
OUTPUTS = {
    "counters": [
        *(f"{name}: {step}" for step in (1, 2, 3) for name in ("one", "two", "async")),
        "results: [3, 3, 3]",
    ],
    "hand_written_sleep": ["sleeping for 3600 s", "sleeping for 0.05 s", "woke after 0.05 s", "timer stopped"],
    "priorities": [
        "stealing=True",
        "  HIGH overtook the backlog: True",
        "  the backlog ran on: high and low",
        "stealing=False",
        "  HIGH overtook the backlog: True",
        "  the backlog ran on: low",
    ],
    "joining": [
        "join: [1, 4]",
        "join raised: invalid literal for int() with base 10: 'four'",
        "ok: 10",
        "failed: invalid literal for int() with base 10: 'six'",
        "cancelled",
    ],
    "background": [
        *(f"{name}: {event}" for name in ("kept", "dropped") for event in ("running", "stopped")),
        "detached: running",
        "end of the program",
        "detached: stopped",
    ],
    "custom_queue": [
        *("reply: begun", "reply: done", "report: begun", "index: begun", "report: done", "index: done"),
        "results: ['report', 'reply', 'index']",
    ],
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_example(name):
    assert run_script((EXAMPLES / f"{name}.py").read_text()).stdout.splitlines() == OUTPUTS[name]
