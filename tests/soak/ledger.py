"""A client of one node, which knows what each key may hold across that node's crashes.

A key's bytes change only after a deletion that succeeded, so each key has one right block at most.
"""

import random
from collections import Counter
from dataclasses import dataclass

import quiesce

from .members import SoakError

KEYS = 256
MAX_BLOCK_BYTES = 96 << 10
SIZE_OCTAVES = 6


@dataclass
class Entry:
    key: str
    block: bytes = b""  # Empty from a deletion that succeeded until the next put.
    is_from_disk: bool = False  # A node has started with this block.
    follows_one_from_disk: bool = False


class Ledger:
    def __init__(self, chance: random.Random, totals: Counter[str]) -> None:
        self.chance = chance
        self.totals = totals
        self.entries = [Entry(f"block-{number}") for number in range(KEYS)]

    def _new_block(self) -> bytes:
        most = MAX_BLOCK_BYTES >> self.chance.randrange(SIZE_OCTAVES)
        return self.chance.randbytes(self.chance.randint(1, most))

    def put(self, cache: quiesce.Cache) -> None:
        entries = self.chance.sample(self.entries, self.chance.randint(1, 12))
        deleted = [entry for entry in entries if not entry.block]
        for entry in deleted:
            entry.block = self._new_block()
        blocks = cache.put([each.key for each in entries], [each.block for each in entries])
        for entry, block in zip(entries, blocks, strict=True):
            if block.status is quiesce.Status.EXISTS and entry in deleted:
                raise SoakError(f"{entry.key} exists after its deletion")

    def delete(self, cache: quiesce.Cache) -> None:
        """One that is cut short may or may not have removed its blocks."""
        entries = self.chance.sample(self.entries, self.chance.randint(1, 4))
        cache.delete([entry.key for entry in entries])
        for entry in entries:
            self.totals["deleted from disk"] += entry.is_from_disk
            entry.follows_one_from_disk |= entry.is_from_disk
            entry.block, entry.is_from_disk = b"", False

    def fetch(self, cache: quiesce.Cache) -> None:
        self._check(cache, self.chance.sample(self.entries, self.chance.randint(1, 12)))

    def check_all(self, cache: quiesce.Cache) -> None:
        """For a node that has just started."""
        for entry in self._check(cache, self.entries):
            self.totals["survivors"] += 1
            self.totals["survivors with new bytes"] += entry.follows_one_from_disk
            self.totals["bytes that reached the disk"] += (not entry.is_from_disk) * len(
                entry.block
            )
            entry.is_from_disk = True
        self.totals["keys checked"] += KEYS

    @staticmethod
    def _check(cache: quiesce.Cache, entries: list[Entry]) -> list[Entry]:
        """Returns those that were found."""
        rooms = [bytearray(MAX_BLOCK_BYTES) for _ in entries]
        blocks = cache.fetch([entry.key for entry in entries], rooms)
        for entry, block, room in zip(entries, blocks, rooms, strict=True):
            if block and not entry.block:
                raise SoakError(f"{entry.key} came back after its deletion")
            if block and room[: block.size] != entry.block:
                raise SoakError(f"{entry.key} has wrong bytes, or those from before its deletion")
        return [entry for entry, block in zip(entries, blocks, strict=True) if block]
