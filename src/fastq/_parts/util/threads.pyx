# The one way in which fastq starts a thread.

import _thread
import threading
from contextvars import Context


def start_thread(name, main, on_failure=None):
    """Run main() on a new daemon thread, in an empty context. If it cannot start, call on_failure() and raise.

    Starting can raise, on Ctrl-C, although the thread runs. Then too, exactly one of main and on_failure is called.
    With no name, the threading module does not list the thread.
    """
    ticket = _thread.allocate_lock()

    def run():
        if ticket.acquire(blocking=False):
            main()

    try:
        if name is None:
            _thread.start_new_thread(run, ())
        else:
            Context().run(threading.Thread(target=run, name=name, daemon=True).start)
    except BaseException:
        if ticket.acquire(blocking=False) and on_failure is not None:
            on_failure()
        raise
