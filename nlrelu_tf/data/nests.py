"""Several inputs or outputs, as a tuple or dict of arrays. `keras.tree` does the same, but imports TensorFlow."""

from collections.abc import Callable, Iterator
from typing import Any

# An array, or a tuple or dict of nests. None is a nest without arrays.
Nest = Any


def map_nest(function: Callable[..., Any], nest: Nest, *others: Nest) -> Nest:
    """Applies `function` to each array of `nest`, together with those at the same place in `others`."""
    if isinstance(nest, dict):
        return {key: map_nest(function, part, *(other[key] for other in others)) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map_nest(function, *parts) for parts in zip(nest, *others, strict=True))
    return None if nest is None else function(nest, *others)


def named_leaves(nest: Nest, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each array with the expression that reaches it, such as `x['age']`. A dict's come in the order of its keys."""
    if isinstance(nest, dict | tuple):
        for key in sorted(nest, key=str) if isinstance(nest, dict) else range(len(nest)):
            yield from named_leaves(nest[key], f"{name}[{key!r}]")
    elif nest is not None:
        yield name, nest


def leaves(nest: Nest) -> list[Any]:
    return [leaf for _, leaf in named_leaves(nest)]


def count_examples(nest: Nest) -> int:
    return len(leaves(nest)[0])
