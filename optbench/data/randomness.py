"""Random draws that can be read from any position, and are the same in every NumPy release.

Stored runs are reused, so a seed must keep its meaning. NumPy freezes `SeedSequence`, the raw
output of its bit generators and the methods of `RandomState`, but not those of `Generator`.
"""

from enum import IntEnum

import numpy as np

# Longer permutations are computed on demand, as a table would cost 8 bytes an example.
LARGEST_TABLE = 2**20
_FEISTEL_ROUNDS = 8


class Stream(IntEnum):
    """The independent uses of one seed."""

    PERMUTATION = 0
    SAMPLING = 1
    AUGMENTATION = 2


def raw_draws(seed: int, stream: Stream, start: int, count: int) -> np.ndarray:
    """The 64-bit draws `start` to `start + count - 1` of one stream."""
    generator = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(stream),)))
    generator.advance(int(start))
    return generator.random_raw(count)


class Permutation:
    """The random order of `range(size)` that belongs to a seed and an epoch."""

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        entropy = np.random.SeedSequence(seed, spawn_key=(int(Stream.PERMUTATION), epoch))
        self._size = size
        self._keys = entropy.generate_state(_FEISTEL_ROUNDS, np.uint64)
        self._table = None
        if size <= LARGEST_TABLE:
            self._table = np.random.RandomState(np.random.PCG64(entropy)).permutation(size)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        if self._table is not None:
            return self._table[positions]
        values = self._encipher(positions.astype(np.uint64))
        # The cipher permutes a power of four. Walking its cycles until they return to the range
        # makes it a permutation of the range (Black and Rogaway, 2002).
        while (outside := values >= self._size).any():
            values[outside] = self._encipher(values[outside])
        return values.astype(np.int64)

    def _encipher(self, values: np.ndarray) -> np.ndarray:
        half = ((self._size - 1).bit_length() + 1) // 2
        left = values >> half
        right = values & (2**half - 1)
        for key in self._keys:
            # The multipliers are those of SplitMix64's output function.
            mixed = (right + key) * 0xBF58476D1CE4E5B9
            mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
            left, right = right, left ^ (mixed >> (64 - half))
        return (left << half) | right
