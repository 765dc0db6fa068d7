"""Labelled rows of scores. Their order means nothing."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import torch
from jaxtyping import Float64
from torch import Tensor

from rri_metrics._state.accumulator import Accumulator
from rri_metrics._typing import Self

# Labels from a tensor stay one, because reading them would wait for its device.
Labels: TypeAlias = Tensor | tuple[Any, ...]


class Block(NamedTuple):
    """Rows with the same score names."""

    names: tuple[str, ...]
    scores: Float64[Tensor, "rows names"]
    labels: tuple[Labels, ...]  # one column per key


@dataclass(frozen=True, eq=False)
class Rows(Accumulator):
    blocks: tuple[tuple[Any, ...], ...] = ()  # each with the fields of a Block

    def merge(self, *others: Self) -> Self:
        return type(self)(tuple(chain(self.blocks, *(other.blocks for other in others))))

    @property
    def width(self) -> int:
        return len(self.blocks)

    def trimmed(self) -> Self:
        """Join blocks of like size: few remain, and a row is copied only log n times."""
        stacks: dict[Any, list[Block]] = {}
        for block in map(Block._make, self.blocks):
            stack = stacks.setdefault((block.names, *map(torch.is_tensor, block.labels)), [])
            while stack and len(stack[-1].scores) < 2 * len(block.scores):
                block = _joined(stack.pop(), block)
            stack.append(block)
        return type(self)(tuple(chain(*stacks.values())))


def _joined(a: Block, b: Block) -> Block:
    def column(x: Any, y: Any) -> Any:
        return torch.cat([x, y]) if isinstance(x, Tensor) else x + y

    return Block(a.names, column(a.scores, b.scores), tuple(map(column, a.labels, b.labels)))
