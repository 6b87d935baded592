"""Computes at export what depends on the weights alone, and stores equal weights once."""

import math
import zlib
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from lengthwise.exporter.graph.calls import (
    RESULT,
    Form,
    arguments,
    aten_operator,
    calls_of,
    form_of,
    is_random,
    op_of,
    values_of,
    weight_of,
)
from lengthwise.exporter.graph.rewriting import Builder, replace
from lengthwise.exporter.graph.serializing import bytes_of

# How many elements a result may have over its operands. More would swell the folder.
MOST_GROWTH = 1 << 20
# The same for these, which cost a batch little or nothing, unless a constant is made from them.
_REPEATING = ("aten::expand", "aten::full")
_MOST_REPEATS = 4096
NARROW = (torch.float16, torch.bfloat16)


def fold_constants(graph: Graph) -> None:
    """In float32 at least, as a CPU would compute them, so that each is rounded once."""
    constants = _constants(graph)
    for node in calls_of(graph):
        is_cheap = op_of(node) in _REPEATING and not constants.issuperset(node.users)
        if not _can_fold(node, _MOST_REPEATS if is_cheap else MOST_GROWTH):
            continue
        value = computed(node, map_arg(arguments(node), values_of))
        names = [weight.name for source in node.all_input_nodes if (weight := weight_of(source))]
        name = names[-1] if names else node.name
        if isinstance(value, Tensor):
            replace(node, Builder(node).weight(value, name, form_of(node).dtype))
            continue
        for reader in list(node.users):
            part = value[arguments(reader)["index"]]
            replace(reader, Builder(node).weight(part, name, form_of(reader).dtype))


def _constants(graph: Graph) -> set[Node]:
    """The weights, and the calls that no input reaches."""
    found = set(graph.find_nodes(op="get_attr"))
    for node in calls_of(graph):
        if found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def computed(node: Node, named: Any) -> Any:
    """A call of ATen's, with these arguments. None stands for the default, where there is one."""
    if named.get("dtype") in NARROW:
        named = {**named, "dtype": torch.float32}
    operator = aten_operator(str(node.target))
    schema = operator._schema.arguments
    given = [x.name for x in schema if named[x.name] is not None or not x.has_default_value()]
    return operator(**{name: named[name] for name in given})


def _can_fold(node: Node, growth: int) -> bool:
    sources, form = node.all_input_nodes, form_of(node)
    if (
        aten_operator(str(node.target)) is None
        or is_random(node)
        or not all(map(weight_of, sources))
    ):
        return False
    forms = form if isinstance(form, list) else [form]
    if not all(isinstance(x, Form) and x.is_static and not x.dtype.is_complex for x in forms):
        return False
    # A view of a weight's bits must see the type that it is stored in.
    reads_bits = node.target == "aten::view.dtype"
    # A CPU skips such a cast, and so keeps a buffer exact.
    rounds = op_of(node) == "aten::to" and forms[0].dtype in NARROW
    size = sum(math.prod(x.shape) for x in forms)
    room = sum(math.prod(form_of(source).shape) for source in sources) + growth
    is_picked = not isinstance(form, list) or all(op_of(x) == RESULT for x in node.users)
    return size <= room and is_picked and not (reads_bits or rounds)


def share_weights(graph: Graph) -> None:
    """A layer that is applied several times, or tied to an embedding, then has one node."""
    by_form: dict[Form, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="get_attr"):
        by_form[form_of(node)].append(node)
    for alike in by_form.values():
        by_sum: dict[int, list[Node]] = defaultdict(list)
        for node in alike if len(alike) > 1 else ():
            own = bytes_of(_stored(node))
            earlier = by_sum[zlib.crc32(own)]
            if twin := next((x for x in earlier if bytes_of(_stored(x)) == own), None):
                replace(node, twin)
            else:
                earlier.append(node)


def _stored(node: Node) -> Tensor:
    stored: Tensor = node.meta["weight"].tensor.to(form_of(node).dtype)
    return stored
