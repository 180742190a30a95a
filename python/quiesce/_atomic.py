"""The functions of atomic operations, and the checks of their arguments."""

import enum
import operator

from ._context import Buffer


class Atomic(enum.Enum):
    """What Peer.atomic() makes of each element of the target. Integers wrap."""

    LOAD = 1
    """Nothing. It takes no operand."""
    STORE = 2
    SUM = 3
    PRODUCT = 4
    MIN = 5
    MAX = 6
    LOGICAL_AND = 7
    """These three give 0 or 1."""
    LOGICAL_OR = 8
    LOGICAL_XOR = 9
    AND = 10
    """These three are on bits, for integers only."""
    OR = 11
    XOR = 12
    STORE_BITS = 13
    """The operand, in the bits that are set in `compare`. For integers only."""
    STORE_IF_EQUAL = 14
    """The operand, if `compare` is equal to the element. The rest are like it."""
    STORE_IF_UNEQUAL = 15
    STORE_IF_LESS = 16
    STORE_IF_LESS_OR_EQUAL = 17
    STORE_IF_GREATER = 18
    STORE_IF_GREATER_OR_EQUAL = 19


# The values of qs_atomic_type, by a buffer's format and the size of its items.
_TYPES = {
    **{(code, 1 << power): 1 + 2 * power for code in "bhilqn" for power in range(4)},
    **{(code, 1 << power): 2 + 2 * power for code in "BHILQN" for power in range(4)},
    ("f", 4): 9,
    ("d", 8): 10,
}


def word(value: int) -> int:
    """Gives the 64 bits of a signed or an unsigned number."""
    number = operator.index(value)
    if not -(2**63) <= number < 2**64:
        raise OverflowError(f"{number} is not between -2**63 and 2**64 - 1")
    return number % 2**64


def _describe(buffer: Buffer) -> tuple[int, int]:
    with memoryview(buffer) as view:
        element_type = _TYPES.get((view.format.lstrip("@=<"), view.itemsize))
        if element_type is None:
            raise TypeError(
                f"no atomic takes the format {view.format!r}; give integers, float32 or float64, "
                "in this machine's byte order"
            )
        if not view.c_contiguous:
            raise ValueError("the buffers of an atomic are contiguous; give a copy")
        return element_type, view.nbytes // view.itemsize


def describe_lists(
    function: Atomic, operand: Buffer | None, compare: Buffer | None, into: Buffer | None
) -> tuple[int, int]:
    """Gives the type of the elements and their number, on which the buffers must agree."""
    if not isinstance(function, Atomic):
        raise TypeError(f"give a function such as Atomic.SUM, not {type(function).__name__}")
    loads = function is Atomic.LOAD
    compares = function.value >= Atomic.STORE_BITS.value
    if (operand is None) != loads:
        raise TypeError(f"{function} takes {'no' if loads else 'an'} operand")
    if (compare is not None) != compares:
        raise TypeError(f"{function} {'needs' if compares else 'does not take'} `compare`")
    if loads and into is None:
        raise TypeError(f"{function} needs `into`")
    kinds = {_describe(buffer) for buffer in (operand, compare, into) if buffer is not None}
    if len(kinds) > 1:
        raise ValueError("the buffers of an atomic differ in type or in length; make them alike")
    return kinds.pop()
