"""Shaw's relative positions in a padded graph, without a vector for each pair of cells."""

from contextlib import suppress

import torch
from torch.fx import Graph, Node

from lengthwise.exporter.graph.calls import Form, arguments, calls_of, form_of, op_of, shape_of
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError, rewrite

# A short row would spend more on the products with a longer table than it saves.
_MOST_VECTORS = 128


def look_up_products(graph: Graph) -> None:
    """`query[i] . table[ids[i, j]]` becomes `(query[i] @ table.T)[ids[i, j]]`."""
    for node in calls_of(graph, "aten::einsum"):
        if _fits(node):
            with suppress(NoSizeError):
                _look_up(node)


def _fits(node: Node) -> bool:
    operands, shape = arguments(node)["tensors"], shape_of(node)
    inputs, _, output = arguments(node)["equation"].replace(" ", "").partition("->")
    if len(operands) != 2 or op_of(operands[1]) != "embedding" or "." in inputs:
        return False
    named, width = arguments(operands[1]), inputs[-1]
    return (
        inputs == f"{output[:-1]}{width},{output[-2:]}{width}"
        and width not in output
        and shape_of(named["ids"]) == shape[-2:]
        and shape_of(operands[0]) == (*shape[:-1], shape_of(named["weight"])[1])
        and shape_of(named["weight"])[0] <= _MOST_VECTORS
    )


def _look_up(node: Node) -> None:
    build, form = Builder(node), form_of(node)
    query, vectors = arguments(node)["tensors"]
    table, ids = arguments(vectors)["weight"], build.cast(arguments(vectors)["ids"], torch.int64)
    products = build.call(
        "aten::matmul",
        form.with_shape(*form.shape[:-1], shape_of(table)[0]),
        self=query,
        other=build.permute(build.cast(table, form.dtype), (1, 0)),
    )
    sizes = [build.size(size, query, ids) for size in form.shape]
    index = build.call("aten::expand", Form(form.shape, torch.int64), self=ids, size=sizes)
    rewrite(node, "aten::gather", self=products, dim=-1, index=index)
