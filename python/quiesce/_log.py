"""Passes the library's log to the logger "quiesce.worker"."""

import atexit
import contextlib
import logging
import os
import signal
import threading

from . import _native

_log = logging.getLogger("quiesce.worker")
# A lost lane fails nothing, so a program that has not set up logging hears of none.
_log.addHandler(logging.NullHandler())

_has_thread = threading.Lock()


def start_logging() -> None:
    """Call it before a worker opens."""
    if _has_thread.acquire(blocking=False):
        with contextlib.suppress(RuntimeError):  # None can start once the interpreter is exiting.
            threading.Thread(target=_run, name="quiesce-log", daemon=True).start()


def _run() -> None:
    # A signal must interrupt the wait of the thread that will handle it.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        _native.await_log()
        _pass_lines_on()


def _pass_lines_on() -> None:
    while line := _native.take_log_line():
        is_warning, text = line
        _log.log(logging.WARNING if is_warning else logging.INFO, "%s", text)


def _forget_thread() -> None:
    global _has_thread
    _has_thread = threading.Lock()


os.register_at_fork(after_in_child=_forget_thread)
atexit.register(_pass_lines_on)
