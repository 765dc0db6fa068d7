"""Labelled rows of scores. Their order means nothing."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias, cast

import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._state.accumulator import Accumulator
from rri_metrics._typing import Self

# Labels from a tensor stay one, because reading them would wait for its device.
RowLabels: TypeAlias = Tensor | tuple[str | float, ...]


class Block(NamedTuple):
    """Rows with the same score names."""

    names: tuple[str, ...]
    scores: Float64[Tensor, "rows names"]
    labels: tuple[RowLabels, ...]  # one column per key


@dataclass(frozen=True, eq=False)
class Rows(Accumulator):
    blocks: tuple[tuple[object, ...], ...] = ()  # each with the fields of a Block

    def merge(self, *others: Self) -> Self:
        return type(self)(tuple(chain(self.blocks, *(other.blocks for other in others))))

    @property
    def width(self) -> int:
        return len(self.blocks)

    def trimmed(self) -> Self:
        """Join blocks of like size: few remain, and a row is copied only log n times."""
        stacks: dict[tuple[object, ...], list[Block]] = {}
        for block in map(Block._make, self.blocks):
            types = (getattr(column, "dtype", None) for column in block.labels)
            stack = stacks.setdefault((block.names, *types), [])
            while stack and len(stack[-1].scores) < 2 * len(block.scores):
                block = _joined(stack.pop(), block)
            stack.append(block)
        return type(self)(tuple(chain(*stacks.values())))


def _joined(a: Block, b: Block) -> Block:
    def column(x: RowLabels, y: RowLabels) -> RowLabels:
        return torch.cat([x, cast(Tensor, y)]) if isinstance(x, Tensor) else (*x, *y)

    return Block(a.names, torch.cat([a.scores, b.scores]), tuple(map(column, a.labels, b.labels)))
