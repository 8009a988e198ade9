"""x and y are each one thing, a dict of things, a tuple of things, or None."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")
U = TypeVar("U")

Array: TypeAlias = NDArray[Any]
Tree: TypeAlias = T | dict[str, T] | tuple[T, ...] | None


def named_leaves(tree: Tree[T], name: str) -> list[tuple[str, T]]:
    """Each thing with the expression that reaches it, such as `x['ids']`."""
    if tree is None:
        return []
    if isinstance(tree, dict):
        return [(f"{name}[{key!r}]", leaf) for key, leaf in tree.items()]
    if isinstance(tree, tuple):
        return [(f"{name}[{position}]", leaf) for position, leaf in enumerate(tree)]
    return [(name, tree)]


def leaves(tree: Tree[T]) -> list[T]:
    return [leaf for _, leaf in named_leaves(tree, "")]


def map_tree(change: Callable[[T], U], tree: Tree[T]) -> Tree[U]:
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: change(leaf) for key, leaf in tree.items()}
    if isinstance(tree, tuple):
        return tuple(change(leaf) for leaf in tree)
    return change(tree)


def rebuild(form: Tree[Any], things: Iterator[U]) -> Tree[U]:
    """Take as many things as `form` holds, and arrange them like it."""
    return map_tree(lambda _: next(things), form)
