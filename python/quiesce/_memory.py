"""Registered memory, and grants of memory to peers."""

import contextlib
from typing import Self

from . import _native
from ._context import Buffer, Closing, Context, nanoseconds
from ._errors import ClosedError
from ._steps import outcome, settle_async


class Region(Closing):
    """Memory that stays registered, and exported, until this or the worker is closed."""

    def __init__(self, context: Context, memory: Buffer) -> None:
        self._context = context
        self._key = object()
        context.regions[self._key] = holder = _native.hold(memory)
        try:
            self._id = _native.register(context.engine, holder)
        except Exception:
            context.regions.pop(self._key, None)
            raise

    def close(self) -> None:
        """Fails with Status.BUSY while an operation or a grant uses the memory."""
        with contextlib.suppress(ClosedError):
            _native.deregister(self._context.engine, self._id)
        self._context.regions.pop(self._key, None)


class Grant:
    """Lets peers access memory, which stays exported until this is revoked or collected."""

    def __init__(self, context: Context, operation: _native.Operation) -> None:
        self._context = context
        self._operation = operation
        if not operation.start():
            operation.settle()
            outcome(operation)

    @property
    def active(self) -> bool:
        """False once it has ended in any way, and the memory is quiet."""
        return self._operation.is_pending()

    def export(self) -> bytes:
        """Gives the secret bytes from which a peer makes a Remote."""
        return _native.export_grant(self._operation)

    def renew(self, lifetime: float) -> None:
        """Sets the lifetime from now. Holders go by the one they imported, so export it again."""
        _native.renew_grant(self._operation, nanoseconds(lifetime))

    def revoke(self) -> None:
        """Returns once no peer can reach the memory. It needs no help from them."""
        self._operation.settle()

    async def revoke_async(self) -> None:
        """Returns once no peer can reach the memory. It needs no help from them."""
        await settle_async(self._operation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.revoke()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.revoke_async()


class Remote:
    """A holder's view of a grant, from the bytes of Grant.export(). Its lifetime starts here."""

    size: int
    readable: bool
    writable: bool

    def __init__(self, exported: Buffer) -> None:
        self._imported, self.size, self.readable, self.writable = _native.import_grant(exported)
