"""Trees: tensors with time on axis 0, nested in dicts or tuples."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

# Users index into a tree by a structure that only they know, so no narrower type would serve.
Tree: TypeAlias = Any


def map_leaves(function: Callable[..., object], tree: Tree, *others: Tree) -> Tree:
    """`function` of the matching leaves of trees that have one structure."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, tree[key], *[o[key] for o in others]) for key in tree}
    if isinstance(tree, tuple):
        parts = [map_leaves(function, *group) for group in zip(tree, *others, strict=True)]
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)
    return function(tree, *others)


def named_leaves(name: str, tree: Tree) -> Iterator[tuple[str, Tree]]:
    """Each leaf with its path from `name`, joined by `/`."""
    if isinstance(tree, Mapping):
        for key, branch in tree.items():
            yield from named_leaves(f"{name}/{key}", branch)
    elif isinstance(tree, tuple):
        keys = getattr(tree, "_fields", range(len(tree)))
        yield from named_leaves(name, dict(zip(keys, tree, strict=True)))
    else:
        yield name, tree


def entries(name: str, tree: Tree) -> int:
    """The length of the time axis, which all leaves must share."""
    shapes = [leaf.shape for _, leaf in named_leaves(name, tree)]
    lengths = {shape[:1] for shape in shapes}
    if len(lengths) != 1 or () in lengths:
        raise ValueError(
            f"Expected `{name}` to hold tensors of one length, with time on axis 0, "
            f"got the shapes {[list(shape) for shape in shapes]}."
        )
    return int(shapes[0][0])


def entry_shape(tree: Tree) -> Tree:
    """What must agree for trees to be joined: their structure and their trailing shapes."""
    return map_leaves(lambda leaf: list(leaf.shape)[1:], tree)
