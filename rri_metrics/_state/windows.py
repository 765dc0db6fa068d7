"""The newest raw samples under each key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Shaped
from torch import Tensor

from rri_metrics._state.accumulator import Accumulator, StateKey
from rri_metrics._typing import Self

_MAX_CHUNKS = 64


@dataclass(frozen=True, eq=False)
class Windows(Accumulator):
    """Samples in order, int64 until a key receives a float and float64 from then on.

    A merge only joins, so no rank pushes another out. Old samples go in `trimmed` and `newest`.
    """

    size: int
    keys: tuple[StateKey, ...] = ()
    chunks: tuple[tuple[Tensor, ...], ...] = ()

    @classmethod
    def of(cls, size: int, key: StateKey, samples: Shaped[Tensor, "samples"]) -> Self:
        samples = samples.detach().double() if samples.is_floating_point() else samples.long()
        return cls(size, (key,), ((samples,) if len(samples) else (),))

    @classmethod
    def empty(cls, size: int, keys: tuple[StateKey, ...] = ()) -> Self:
        return cls(size, keys, ((),) * len(keys))

    def merge(self, *others: Self) -> Self:
        joined: dict[StateKey, list[Tensor]] = {}
        for part in (self, *others):
            for key, chunks in zip(part.keys, part.chunks, strict=True):
                joined.setdefault(key, []).extend(chunks)
        return replace(self, keys=tuple(joined), chunks=tuple(map(tuple, joined.values())))

    def trimmed(self) -> Self:
        # Waiting for twice the size keeps the copying per sample constant.
        return replace(
            self,
            chunks=tuple(
                self._cut(own) if len(own) > _MAX_CHUNKS or _length(own) > 2 * self.size else own
                for own in self.chunks
            ),
        )

    def newest(self) -> Self:
        """Exactly the newest `size` samples of each key."""
        return replace(self, chunks=tuple(map(self._cut, self.chunks)))

    def reported(self, samples: bool) -> Self:
        return self.newest() if samples else self.empty(self.size, self.keys)

    def only(self, key: StateKey) -> Self:
        return replace(self, keys=(key,), chunks=(self.chunks[self.position[key]],))

    def samples(self) -> dict[StateKey, Tensor]:
        """Copies of all samples, for the keys that have any."""
        return {k: torch.cat(own) for k, own in zip(self.keys, self.chunks, strict=True) if own}

    def agrees_with(self, other: Self) -> bool:
        """Whether both have the same keys and the same newest samples."""
        own, theirs = self.newest().samples(), other.newest().samples()
        return (set(self.keys), own.keys()) == (set(other.keys), theirs.keys()) and all(
            np.array_equal(own[key].cpu(), theirs[key].cpu(), equal_nan=True) for key in own
        )

    def _cut(self, chunks: Sequence[Tensor]) -> tuple[Tensor, ...]:
        excess, kept = _length(chunks) - self.size, []
        for chunk in chunks:  # an emptied chunk stays, for the sake of its dtype
            kept.append(chunk[excess:] if excess > 0 else chunk)
            excess -= len(chunk)
        return (torch.cat(kept),) if kept and self.size else ()


def _length(chunks: Sequence[Tensor]) -> int:
    return sum(chunk.shape[0] for chunk in chunks)
