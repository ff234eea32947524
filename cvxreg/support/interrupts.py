"""Let Ctrl-C through while compiled code runs. Python handles a signal only between its own instructions."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

BRIEF = 5_000
"""Work on fewer nonzeros ends well within a second, and would notice the 0.1 ms that a thread costs."""


def interruptible(work: Callable[[threading.Event], T], entries: float) -> T:
    """Run `work`, which must release the GIL, on a thread of its own while this one waits where Ctrl-C reaches it.

    The event is set once the result is no longer wanted, so that work that can stop early does.
    """
    unwanted = threading.Event()
    if entries < BRIEF or threading.current_thread() is not threading.main_thread():
        return work(unwanted)
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work(unwanted))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(0.1)  # a wait without a timeout cannot be interrupted on Windows
    finally:
        unwanted.set()
    return outcome.result()
