"""Closing a worker: on request, when it is collected, and when the process exits."""

import asyncio
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import _native
from ._errors import Effect, Error, Status, log, make_error

_FIRST_PAUSE = 0.0002
_LONGEST_PAUSE = 0.01


class Closer:
    """Has what a close needs, and no reference that would keep the worker from being collected."""

    def __init__(self, owner: object, engine: _native.Engine) -> None:
        self.regions: dict[object, object] = {}
        self._engine = engine
        self._was_interrupted = False
        weakref.finalize(owner, self.close_unwatched)
        _close_when_child_ends(self)

    def close(self) -> None:
        with self._noting_interrupts():
            for pause in self._pauses():
                time.sleep(pause)
        self._finish()

    async def close_async(self) -> None:
        with self._noting_interrupts():
            for pause in self._pauses():
                await asyncio.sleep(pause)
        # The loop's own threads may all be in calls that only this close would end.
        with ThreadPoolExecutor(1) as thread:
            finished = thread.submit(self._finish)
            try:
                await asyncio.wrap_future(finished)
            except asyncio.CancelledError:
                with reporting_failure():
                    if finished.cancelled():
                        self._finish()
                    else:
                        finished.result()
                raise

    def close_unwatched(self) -> None:
        """Nobody can catch a failure. After an interrupted close, nobody wants to wait again."""
        if self._was_interrupted and self._engine.stop():
            log.error("a worker's close was interrupted, so its last sends may not arrive")
            return
        with reporting_failure():
            self.close()

    def _pauses(self) -> Iterator[float]:
        """Stops the worker, and gives times to sleep for as long as it delivers its last sends."""
        pause = _FIRST_PAUSE
        while self._engine.stop():
            yield pause
            pause = min(2 * pause, _LONGEST_PAUSE)

    @contextlib.contextmanager
    def _noting_interrupts(self) -> Iterator[None]:
        self._was_interrupted = True
        yield
        self._was_interrupted = False

    def _finish(self) -> None:
        lost, why = self._engine.finish()
        self.regions.clear()
        if lost:
            why = why or "their peer went away, or did not take them within the linger time"
            text = f"the worker is closed, but {lost} of its sends may not have arrived: {why}"
            raise make_error(text, Status.UNCONFIRMED, Effect.UNKNOWN)


@contextlib.contextmanager
def reporting_failure(leaving: BaseException | None = None) -> Iterator[None]:
    """For a close whose failure cannot be raised, or would hide the exception that is `leaving`."""
    try:
        yield
    except Error as error:
        log.error("%s", error)
        if leaving is not None:
            leaving.add_note(f"Closing failed too: {error}")


_open_in_child: weakref.WeakSet[Closer] = weakref.WeakSet()
_watched_child = 0


def _close_when_child_ends(closer: Closer) -> None:
    """A child of multiprocessing ends with os._exit(), which skips the usual hooks."""
    global _watched_child
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    _open_in_child.add(closer)
    if _watched_child != os.getpid():
        _watched_child = os.getpid()
        sys.modules["multiprocessing.util"].Finalize(None, _end_child, exitpriority=-100)


def _end_child() -> None:
    """Other threads may still use their workers, and the process waits for them after this."""
    if threading.main_thread().is_alive():
        threading.Thread(target=_close_after_other_threads).start()
    else:
        _close_after_other_threads()


def _close_after_other_threads() -> None:
    own = threading.current_thread()
    while others := [
        each
        for each in threading.enumerate()
        if each is not own and each.is_alive() and not each.daemon
    ]:
        others[0].join()
    for closer in list(_open_in_child):
        closer.close_unwatched()
