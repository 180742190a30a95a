"""A paged transfer that runs while its caller uses the arrays that have arrived."""

import math
from typing import Self

from . import _native
from ._context import nanoseconds
from ._errors import Status
from ._steps import Completion, Steps, both_forms, outcome, settle_async

_WHOLE_TRANSFER = 2**64 - 1


class PagedTransfer:
    """Leaving a `with` waits for all of it, or after an exception cancels it, as collecting does.

    An array belongs to the library until a wait has counted it, or the transfer has ended.
    """

    def __init__(self, operation: _native.Operation, array_count: int) -> None:
        self._operation = operation
        self._array_count = array_count
        if not operation.start():
            operation.settle()
            outcome(operation)

    def _wait(self, arrays: int | None = None) -> Steps[int]:
        """Waits for the first `arrays` to be whole, or else for the end, and gives how many are.

        If the transfer fails first, this raises its error, once its memory is quiet. A wait that
        is cancelled leaves the transfer running. One for no arrays only counts them.
        """
        if arrays is not None and not 0 <= arrays <= self._array_count:
            raise IndexError(f"the transfer has {self._array_count} arrays, and not {arrays}")
        transfer = self._operation
        if transfer.is_pending():
            wanted = _WHOLE_TRANSFER if arrays is None else arrays
            wait = _native.await_arrays(transfer, nanoseconds(math.inf), wanted)
            yield wait
            news = Completion._make(wait.completion())
            if news.status == Status.AGAIN.value:
                outcome(wait)
            if transfer.is_pending() and arrays is not None and news.status == Status.OK.value:
                return news.arrays
        transfer.settle()
        whole = Completion._make(transfer.completion()).arrays
        return whole if arrays is not None and arrays <= whole else outcome(transfer).arrays

    wait, wait_async = both_forms(_wait)

    def cancel(self) -> None:
        """Returns once nothing touches the arrays. It needs no help from the peer."""
        self._operation.settle()

    async def cancel_async(self) -> None:
        """As cancel()."""
        await settle_async(self._operation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self.wait()
        finally:
            self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                await self.wait_async()
        finally:
            await self.cancel_async()
