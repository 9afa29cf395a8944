"""Finds the parts of an inference graph that compile as models, and puts one call in the place of each."""

import operator
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from . import ledger, strides
from .aten import example, hinted_spec, is_given, name_of_node
from .in_place import OWN_RESULTS, writes_of
from .recipe import Recipe
from .subgraph import Subgraph
from .translations import recipe_for
from .weights import Weights

SUBGRAPH = "convjit_subgraph"  # in the `meta` of each call
_LAYERS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}
_MISTRACED = ("reflection_pad", "replication_pad")  # tracing gets their strides wrong, so PyTorch makes such a result
_SMALL = 1 << 12  # elements, which cost little to watch
_FEW_ROWS = 32  # for which watching or packing a matrix takes longer than a faster product saves


def _is_size(node: Node) -> bool:
    return isinstance(example(node), torch.SymInt | int) and node.op == "call_function"


def _devices(node: Node) -> set[torch.device]:
    examples = torch.utils._pytree.tree_leaves([example(each) for each in (node, *node.all_input_nodes)])
    return {tensor.device for tensor in examples if isinstance(tensor, torch.Tensor)}


def _sources(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes))


class _Partitioner:
    """Nodes wait until one of PyTorch's needs them, so that as many as can share a model."""

    def __init__(self, graph: Graph, weights: Weights, lasting: Collection[int]) -> None:
        self._graph, self._weights, self._writes = graph, weights, writes_of(graph)
        inputs = graph.find_nodes(op="placeholder")
        self._symbols = {example(n).node.expr: n for n in inputs if isinstance(example(n), torch.SymInt)}
        self._lasting = {inputs[number] for number in lasting} | set(graph.find_nodes(op="get_attr"))
        self._written = {write.args[0] for write in self._writes if write.args and isinstance(write.args[0], Node)}
        self._recipes: dict[Node, Recipe] = {}
        self._waiting: dict[Node, None] = {}  # also the items of tuples, and the sizes that follow from them

    def partition(self) -> None:
        for node in list(self._graph.nodes):
            if node in self._waiting or node._erased:
                continue
            is_blocked = any(source in self._waiting for source in node.all_input_nodes)
            if recipe := self._recipe_for(node):
                if self._waiting and _devices(node) != _devices(next(iter(self._waiting))):
                    self._flush(node)
                self._recipes[node] = recipe
                items = node.users if isinstance(example(node), tuple | list) else ()
                self._waiting |= dict.fromkeys([node, *items])
            elif is_blocked and _is_size(node):
                self._waiting[node] = None
            elif is_blocked or node in self._writes or node.op == "output":
                self._flush(node)

    def _recipe_for(self, node: Node) -> Recipe | None:
        # On a GPU only frozen weights are known to stay, and a model gains little without folding them.
        devices = _devices(node)
        is_live = self._weights is not Weights.FROZEN and any(device.type == "cuda" for device in devices)
        if node in self._writes or len(devices) > 1 or is_live:
            return None
        if name_of_node(node) in ("mm", "addmm") and hinted_spec(example(node)).shape[0] < _FEW_ROWS:
            matrix = node.all_input_nodes[-1]
            while strides.is_view(matrix):
                matrix = matrix.all_input_nodes[0]
            if self._weights is not Weights.FROZEN or matrix not in self._lasting:
                return None
        return recipe_for(node, self._symbols)

    def _flush(self, place: Node) -> None:
        nodes, self._waiting = list(self._waiting), {}
        recipes = {node: self._recipes[node] for node in nodes if node in self._recipes}
        if not any(each.op in _LAYERS for recipe in recipes.values() for each in recipe.operations):
            return
        # PyTorch still makes the views that it needs, so that they share memory as they do in eager mode.
        gone, kept, results = set[Node](), list[Node](), list[Node]()
        for node in reversed(nodes):
            if gone.issuperset(node.users):
                gone.add(node)
            elif _is_size(node) or strides.is_view(node) or name_of_node(node).startswith(_MISTRACED):
                kept.insert(0, node)
            else:
                gone.add(node)
                results.insert(0, node)
        ledger.running.taken.update(name_of_node(node) for node in recipes if node in gone)
        self._replace(nodes, list(recipes.values()), results, place)
        for node in kept:
            place.prepend(node)
        for node in reversed(nodes):
            if node in gone:
                self._graph.erase_node(node)

    def _replace(self, nodes: list[Node], recipes: list[Recipe], results: list[Node], place: Node) -> None:
        inner = set(nodes)
        tensors = list(dict.fromkeys(node for recipe in recipes for node in recipe.sources if node not in inner))
        terms = [term for recipe in recipes for term in recipe.extents.values()]
        symbols = [symbol for symbol in self._symbols if any(symbol in term.free_symbols for term in terms)]
        operands = list(dict.fromkeys([*tensors, *(self._symbols[symbol] for symbol in symbols), *_sources(nodes)]))
        operands = [node for node in operands if node not in inner]
        subgraph = Subgraph(
            recipes,
            tensors,
            self._constants(recipes, tensors, inner),
            {symbol: operands.index(self._symbols[symbol]) for symbol in symbols},
            results,
            self._weights,
            _in_pytorch(nodes, operands, results),
        )

        subgraph.orders = _natural_orders(nodes, results)

        def model_in_convjit(*values: Any) -> Any:
            return subgraph(values)

        with self._graph.inserting_before(place):
            call = self._graph.call_function(model_in_convjit, tuple(operands))
            call.meta |= {OWN_RESULTS: True, SUBGRAPH: subgraph}
            for number, node in enumerate(results):
                item = self._graph.call_function(operator.getitem, (call, number))
                item.meta["val"] = example(node)
                node.replace_all_uses_with(item)

    def _constants(self, recipes: list[Recipe], tensors: list[Node], inner: set[Node]) -> set[Node]:
        """The tensors to fold and pack. A large one that no filter comes from is better read where it lies."""
        filters = {recipe.filter for recipe in recipes if recipe.filter}
        # A convolution's filter and bias are taken for weights even if no module owns them.
        layers = (recipe for recipe in recipes if recipe.operations[0].op.startswith("Conv"))
        lasting = self._lasting | {node for recipe in layers for node in recipe.sources[1:] if is_given(node)}
        upstream, latest = set(filters), filters
        while latest := set(_sources(latest & inner)) - upstream:
            upstream |= latest
        return {
            node
            for node in set(tensors) & lasting - self._written
            if node in upstream or torch.Size(hinted_spec(example(node)).shape).numel() <= _SMALL
        }


def _natural_orders(nodes: list[Node], results: list[Node]) -> list[tuple[int, ...]]:
    """Layers write channels-last, and what keeps their dimensions follows them. The rest lie as they were traced."""
    ranks: dict[Node, int] = {}
    for node in nodes:
        name = name_of_node(node)
        inherited = [ranks[source] for source in node.all_input_nodes if source in ranks]
        if "convolution" in name or "pool" in name:
            ranks[node] = example(node.all_input_nodes[0]).ndim
        elif inherited and not name.startswith(("permute", "transpose")):
            ranks[node] = max(inherited)
    return [
        (0, *range(2, rank), 1) if ranks.get(node) == rank else strides.traced_order(node) or tuple(range(rank))
        for node in results
        for rank in [example(node).ndim]
    ]


def _in_pytorch(nodes: list[Node], operands: list[Node], results: list[Node]) -> GraphModule:
    """The same nodes, for shapes that a model refuses."""
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in operands}
    for node in operands:
        if order := strides.traced_order(node):
            copies[node] = graph.call_function(strides.in_order, (copies[node], order))
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return GraphModule({}, graph)


def partition(graph: Graph, weights: Weights, lasting: Collection[int]) -> None:
    """`lasting` numbers the inputs that are a module's parameters and buffers."""
    _Partitioner(graph, weights, lasting).partition()
