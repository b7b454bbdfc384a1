"""gevent and greenlets."""

from importlib.util import find_spec

import pytest
from support import run_script

# Importing it here would turn the GIL on for all the other tests.
pytestmark = pytest.mark.skipif(not find_spec("gevent"), reason="gevent is not installed")


@pytest.mark.parametrize("first", ["", "import fastq"])
def test_after_monkey_patching_a_spawn_is_refused_clearly(first):
    script = """
        from gevent import monkey
        monkey.patch_all()
        import fastq
        for spawn in fastq.spawn, fastq.Executor().submit:
            try:
                spawn(print, "ran")
            except RuntimeError as error:
                print("thread=False" in str(error))
    """
    assert run_script(first, script, quiet=False).stdout == "True\nTrue\n"


def test_it_works_if_threads_are_left_alone():
    script = """
        from gevent import monkey
        monkey.patch_all(thread=False)
        import fastq
        print(fastq.join(fastq.spawn(abs, -1), fastq.spawn(abs, -2, queue="blocking"), fastq.sleep(0.001)))
    """
    assert run_script(script, quiet=False).stdout == "[1, 2, None]\n"


@pytest.mark.parametrize("host", ["main()", "fastq.spawn(main).join()"])
def test_greenlets_may_switch_inside_block_on_in_any_order(host):
    script = f"""
        import contextvars, random, greenlet, fastq
        name = contextvars.ContextVar("name")

        def switch():
            random.choice([each for each in greenlets if not each.dead]).switch()

        async def item(me):
            switch()
            await fastq.yield_now()
            return name.get()

        async def work(me):
            name.set(me)
            task = fastq.current_task()
            for _ in range(20):
                switch()
                async with fastq.timeout(100):
                    assert await fastq.spawn(name.get) == me
                    assert await fastq.select(item(me)) == (0, me)
                assert fastq.current_task() is task
            return me

        def main():
            greenlets.extend(greenlet.greenlet(lambda n=n: done.append(fastq.block_on(work(n)))) for n in range(5))
            while len(done) < 5:
                switch()

        random.seed(1)
        greenlets, done = [], []
        {host}
        print(sorted(done), fastq.current_task())
    """
    assert run_script(script, quiet=False).stdout == "[0, 1, 2, 3, 4] None\n"
