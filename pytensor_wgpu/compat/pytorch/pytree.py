"""`torch.utils._pytree`: takes nested containers apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, TypeAlias

from ...errors import ArgumentError, DTypeError

__all__ = [
    "PyTree", "Context", "TreeSpec", "LeafSpec", "SUPPORTED_NODES", "register_pytree_node",
    "_register_pytree_node", "tree_flatten", "tree_unflatten", "tree_leaves", "tree_iter", "tree_structure",
    "tree_map", "tree_map_", "tree_map_only", "tree_all", "tree_any", "_dict_flatten", "_dict_unflatten",
    "_dict_flatten_with_keys", "MappingKey", "_get_node_type", "_is_leaf", "tree_is_leaf",
]  # fmt: skip

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf = Callable[[Any], bool] | None

NodeDef = namedtuple("NodeDef", "flatten_fn unflatten_fn")


def _mapping(kind: type) -> NodeDef:
    return NodeDef(
        lambda x: (list(x.values()), list(x)), lambda values, keys: kind(zip(keys, values, strict=True))
    )


# By exact type, so that a subclass, such as `Size`, is a leaf. All named tuples are under `namedtuple`.
SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda x: (x, None), lambda values, _: tuple(values)),
    list: NodeDef(lambda x: (x, None), lambda values, _: list(values)),
    namedtuple: NodeDef(lambda x: (x, type(x)), lambda values, kind: kind(*values)),
    deque: NodeDef(lambda x: (x, x.maxlen), deque),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: NodeDef(
        lambda x: (x.values(), [x.default_factory, list(x)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values, strict=True)),
    ),
}
_dict_flatten, _dict_unflatten = SUPPORTED_NODES[dict]
MappingKey = namedtuple("MappingKey", "key")


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), each) for key, each in d.items()], list(d)


def register_pytree_node(
    cls: type, flatten_fn: Callable[..., Any], unflatten_fn: Callable[..., Any], **for_export: Any
) -> None:
    """`flatten_fn(node)` gives children and a context, and `unflatten_fn(children, context)` undoes it."""
    if cls in SUPPORTED_NODES:
        raise ArgumentError(f"register_pytree_node: {cls} is registered already")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


def _node_type(tree: Any) -> Any:
    """Its key in `SUPPORTED_NODES`, or None for a leaf."""
    if type(tree) in SUPPORTED_NODES:
        return type(tree)
    return namedtuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else None


def _get_node_type(tree: Any) -> Any:
    return _node_type(tree) or type(tree)


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return _node_type(tree) is None or (is_leaf is not None and is_leaf(tree))


_is_leaf = tree_is_leaf


@dataclass
class TreeSpec:
    """A tree without its leaves."""

    type: Any
    context: Any
    children_specs: list[TreeSpec]
    num_leaves: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.num_leaves = 1 if self.is_leaf() else sum(each.num_leaves for each in self.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ArgumentError(f"tree_unflatten: the tree has {self.num_leaves} leaves, got {len(leaves)}")
        return self._built(iter(leaves))

    def _built(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [each._built(leaves) for each in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that lie where this has leaves. Dicts may have their keys in any order."""
        if self.is_leaf():
            return [tree]
        kind, dicts = _node_type(tree), (dict, OrderedDict, defaultdict)
        if self.type in dicts and kind in dicts:
            keys = self.context[1] if self.type is defaultdict else self.context
            children, fits = [tree.get(key) for key in keys], set(keys) == set(tree)
        elif fits := kind is self.type:
            found, context = SUPPORTED_NODES[kind].flatten_fn(tree)
            children = list(found)
            fits = len(children) == self.num_children and (kind is deque or context == self.context)
        if not fits:
            raise ArgumentError(f"the trees differ: a {type(tree).__name__} does not match {self}")
        pairs = zip(self.children_specs, children, strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])

    def __repr__(self) -> str:
        return "*"


def _flatten(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if tree_is_leaf(tree, is_leaf):
        leaves.append(tree)
        return LeafSpec()
    kind = _node_type(tree)
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_flatten(each, is_leaf, leaves) for each in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    if not isinstance(treespec, TreeSpec):
        raise DTypeError(f"tree_unflatten(leaves, treespec): got a {type(treespec).__name__} as treespec")
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    others = [spec.flatten_up_to(each) for each in rests]
    return spec.unflatten([func(*each) for each in zip(leaves, *others, strict=True)])


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Calls `func` for its effects, and gives `tree` itself."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for each in zip(leaves, *(spec.flatten_up_to(rest) for rest in rests), strict=True):
        func(*each)
    return tree


def tree_map_only(chosen: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Maps only the leaves of the `chosen` types, or those for which that function is true."""
    is_types = isinstance(chosen, type | tuple | UnionType)
    applies = (lambda leaf: isinstance(leaf, chosen)) if is_types else chosen
    return tree_map(lambda leaf: func(leaf) if applies(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))
