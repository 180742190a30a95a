"""Each method is written once, as a generator of operations, and runs blocking, polled or async."""

import asyncio
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar, get_args

from . import _native
from ._errors import Status, make_error

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

# The generator goes on when the operation that it yielded has completed.
Steps: TypeAlias = Generator[_native.Operation, None, Result]


class Completion(NamedTuple):
    status: int
    effect: int
    detail: str
    peer: int
    tag: int
    data: int
    size: int
    attachment_size: int
    arrays: int


def outcome(operation: _native.Operation) -> Completion:
    """Gives an operation's completion, or raises its failure."""
    completion = Completion._make(operation.completion())
    if completion.status:
        code = completion.data if completion.status == Status.FAILED.value else 0
        error = make_error(completion.detail, completion.status, completion.effect, code)
        error.arrived = completion.arrays
        raise error
    return completion


def perform(operation: _native.Operation) -> Steps[Completion]:
    yield operation
    return outcome(operation)


class _Waiters:
    """The futures of one event loop, whose reader keeps this alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._bell = _native.Bell()
        self._tokens = itertools.count()
        self._futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self._bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in reversed(self._bell.take()):
            future = self._futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)

    async def wait(self, operation: _native.Operation) -> None:
        token = next(self._tokens)
        future = self._futures[token] = self._loop.create_future()
        try:
            # Even with no need to wait, other tasks get a turn.
            await (future if operation.notify(self._bell, token) else asyncio.sleep(0))
        finally:
            del self._futures[token]


_waiters_by_loop: weakref.WeakValueDictionary[int, _Waiters] = weakref.WeakValueDictionary()


def _waiters() -> _Waiters:
    loop = asyncio.get_running_loop()
    waiters = _waiters_by_loop.get(id(loop))
    if waiters is None:
        waiters = _waiters_by_loop[id(loop)] = _Waiters(loop)
    return waiters


async def _outlast_cancels(operation: _native.Operation) -> None:
    """Waits for the completion, and only then raises a cancellation that came meanwhile."""
    cancelled = None
    while operation.is_pending():
        try:
            await _waiters().wait(operation)
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        raise cancelled


async def settle_async(operation: _native.Operation) -> None:
    """Stops an operation if it is pending, and lets go of its buffers once it has completed."""
    try:
        operation.cancel()
        await _outlast_cancels(operation)
    finally:
        operation.settle()


async def _run_async(operation: _native.Operation) -> None:
    waiters = _waiters()
    try:
        operation.start()
        await waiters.wait(operation)
    except asyncio.CancelledError:
        await settle_async(operation)
        raise
    finally:
        # This blocks only after an exception that allows no more awaits, such as GeneratorExit.
        operation.settle()


# Python runs signal handlers at calls and loops. These two make none once the steps have returned,
# so an interrupt either reaches the steps, which can undo their work, or comes after the result.
def run_blocking(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps).run()
    except StopIteration as end:
        result: Result = end.value
        return result
    except BaseException:
        steps.close()
        raise


async def run_async(steps: Steps[Result]) -> Result:
    try:
        while True:
            await _run_async(next(steps))
    except StopIteration as end:
        result: Result = end.value
        return result
    except BaseException:
        steps.close()
        raise


class Job(Generic[Result]):
    """Steps that run on the worker's thread while their owner only polls, as an engine's loop does.

    Dropping it stops the operation, and waits until its buffers are quiet.
    """

    result: Result
    """Set once poll() has given True."""

    def __init__(self, steps: Steps[Result]) -> None:
        self._steps = steps
        self._operation: _native.Operation | None = None
        self._advance()

    def poll(self) -> bool:
        """Says whether the steps have ended, and so let go of their buffers. It does not wait."""
        while self._operation is not None and not self._operation.is_pending():
            self._operation.settle()
            self._advance()
        return self._operation is None

    def cancel(self) -> None:
        """Asks the current operation to stop. Its buffers are in use until poll() gives True."""
        if self._operation is not None:
            self._operation.cancel()

    def _advance(self) -> None:
        self._operation = None
        try:
            self._operation = next(self._steps)
        except StopIteration as end:
            self.result = end.value
        else:
            self._operation.start()


def both_forms(
    method: Callable[Parameters, Steps[Result]],
) -> tuple[Callable[Parameters, Result], Callable[Parameters, Coroutine[Any, Any, Result]]]:
    """Makes `name` and `name_async` from the generator `_name`."""

    @functools.wraps(method)
    def blocking(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return run_blocking(method(*arguments, **keywords))

    @functools.wraps(method)
    async def awaitable(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return await run_async(method(*arguments, **keywords))

    owner, _, name = method.__qualname__.rpartition("._")
    signature = inspect.signature(method)
    result = get_args(signature.return_annotation)[-1]
    for form, suffix in ((blocking, ""), (awaitable, "_async")):
        vars(form)["__signature__"] = signature.replace(return_annotation=result)
        form.__name__ = name + suffix
        form.__qualname__ = f"{owner}.{name}{suffix}"
    return blocking, awaitable
