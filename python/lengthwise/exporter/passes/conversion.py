"""From a traced program to a graph of calls, node for node."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from lengthwise.exporter.errors import ExportError
from lengthwise.exporter.graph import axes, runtime
from lengthwise.exporter.graph.calls import RESULT, Form, Weight
from lengthwise.exporter.graph.editing import editable
from lengthwise.exporter.graph.findings import Finding
from lengthwise.exporter.graph.rewriting import Builder, NoSizeError
from lengthwise.exporter.passes.spelling import SPELLINGS

_NUMBERS: dict[object, str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "floordiv", "truediv")},
    **{getattr(operator, name): name for name in ("mod", "pow", "xor")},
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{operator.and_: "and", operator.or_: "or", operator.not_: "not", torch.sym_not: "not"},
    **{math.ceil: "ceil", math.floor: "floor", math.trunc: "trunc", torch.sym_int: "trunc"},
    **{round: "round", torch.sym_min: "min", torch.sym_max: "max", torch.sym_float: "float"},
    **{getattr(torch, f"_sym_{name}"): name for name in ("sqrt", "log2")},
}
# For each operator that runs subgraphs: the runtime's, and the names of its arguments.
_CONTROL = {
    "scan": ("scan", ("block", "states", "steps", "operands")),
    "map_impl": ("scan", ("block", "steps", "operands")),
    "cond": ("cond", ("condition", "block", "block", "operands")),
    "while_loop": ("while", ("block", "block", "states", "operands")),
}
# They restate what the tracer assumed, which `tracing.limits` has judged.
_ASSUMPTIONS = re.compile(r"_assert_(async|tensor_metadata|scalar)|sym_constrain_range.*|copy_")
_FOR_THE_SERVER = ("device", "layout", "pin_memory")
_MOST_DECOMPOSITIONS = 4


def converted(program: ExportedProgram) -> Graph:
    """`program` is left as it was. Raises ExportError for an operator that no server can run."""
    return _Conversion(editable(_decomposed(program))).graph


def converted_block(body: GraphModule) -> Graph:
    """For a subgraph, such as a scan's. Raises ExportError."""
    return _Conversion(body).graph


def name_of_weight(path: str) -> str:
    """Without the modules that the exporter has wrapped around the user's."""
    return re.sub(r"^((module|inner)\.)+", "", path)


def _is_convertible(node: Node) -> bool:
    name, target = axes.name_of(node), node.target
    if not isinstance(target, torch._ops.OpOverload):
        return not isinstance(target, torch._ops.HigherOrderOperator) or name in _CONTROL
    is_own = target.namespace in ("aten", "lengthwise_export") and name in SPELLINGS
    return is_own or bool(_ASSUMPTIONS.fullmatch(name)) or runtime.allows(target.name())


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Writes what the runtime lacks in terms of simpler operators, where PyTorch knows how."""
    for _ in range(_MOST_DECOMPOSITIONS):
        parts = [part for part in program.graph_module.modules() if isinstance(part, GraphModule)]
        nodes = [node for part in parts for node in part.graph.nodes]
        lacking: set[Any] = {node.target for node in nodes if not _is_convertible(node)}
        if not lacking:
            break
        usual = torch.export.default_decompositions()
        known: Any = {**torch._decomp.decomposition_table, **dict(usual.items())}
        simpler = {x: known[x] for x in lacking if x in known and not x._schema.is_mutable}
        if not (simpler or any(map(_goes_unasked, lacking))):
            break
        program = program.run_decompositions(simpler)
    return program


def _goes_unasked(target: Any) -> bool:
    """Any decomposition inlines a wrapper, undoes a mutation, and opens a composite view."""
    return (
        isinstance(target, torch._ops.HigherOrderOperator)
        or target._schema.is_mutable
        or target.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    )


def _form_of(traced: Any) -> Any:
    if isinstance(traced, Tensor):
        return Form.of(traced.shape, traced.dtype)
    if isinstance(traced, list | tuple):
        return list(map(_form_of, traced))
    if isinstance(traced, torch.SymInt):
        return sympy.expand(traced.node.expr)
    return None


def _unservable(node: Node) -> ExportError:
    is_custom = getattr(node.target, "namespace", "aten") not in ("aten", "prims", "higher_order")
    why = "is defined outside PyTorch" if is_custom else "has no form that a model folder may hold"
    return ExportError(
        f"no server could run this model: {Finding.at(node, why)}\n",
        "Write that step with PyTorch's own operators. If the library has a plain implementation "
        "beside its own kernels, choose that.",
    )


class _Conversion:
    def __init__(self, module: GraphModule) -> None:
        self.graph = Graph()
        self._module = module
        self._values: dict[Node, Any] = {}
        self._output = self.graph.output(())
        self._build = Builder(self._output)
        for node in module.graph.nodes:
            self._output.meta["stack_trace"] = node.meta.get("stack_trace")
            self._values[node] = self._convert(node)

    def _mapped(self, value: Any) -> Any:
        return torch.fx.map_arg(value, self._values.__getitem__)

    def _convert(self, node: Node) -> Any:
        traced = node.meta.get("val")
        if node.op == "output":
            self._output.args = (list(self._mapped(tree_leaves(node.args))),)
            return None
        if node.op == "placeholder":
            with self.graph.inserting_before(self._output):
                value = self.graph.placeholder(node.name)
            value.meta["form"] = _form_of(traced)
            return value
        if node.op == "get_attr":
            return self._attribute(str(node.target))
        if isinstance(traced, torch.SymInt) and traced.node.expr.is_Integer:
            return int(traced)
        if not node.users and not self._is_requirement(node):
            return None
        if not _is_convertible(node):
            raise _unservable(node)
        try:
            return self._call(node, _form_of(traced))
        except (NoSizeError, NotImplementedError):
            raise _unservable(node) from None

    def _attribute(self, name: str) -> Any:
        value = operator.attrgetter(name)(self._module)
        if isinstance(value, GraphModule):
            return _Conversion(value).graph
        name, tensor = name_of_weight(name), value.detach().cpu()
        if tensor.is_complex():
            parts = self._build.weight(torch.view_as_real(tensor.resolve_conj()), name)
            return self._build.call("aten::view_as_complex", _form_of(tensor), self=parts)
        node = self._build.weight(tensor, name)
        node.meta["weight"] = Weight(tensor, name, is_parameter=isinstance(value, nn.Parameter))
        return node

    @staticmethod
    def _is_requirement(node: Node) -> bool:
        """An assertion on a value, which only a request can show to be false."""
        condition = node.args[0] if axes.name_of(node) == "_assert_scalar" else None
        return isinstance(condition, Node) and bool(free_unbacked_symbols(condition.meta["val"]))

    def _call(self, node: Node, form: Any) -> Any:
        build, name, given = self._build, axes.name_of(node), self._mapped(node.args)
        if node.target is operator.getitem:
            source, index = given
            is_listed = isinstance(source, list)
            return (
                source[index] if is_listed else build.call(RESULT, form, call=source, index=index)
            )
        if self._is_requirement(node):
            message = f"the model assumes that {node.all_input_nodes[0].meta['val']}"
            return build.call("require", None, condition=given[0], message=message)
        if name in _CONTROL:
            return self._control(*_CONTROL[name], given, form)
        if not isinstance(node.target, torch._ops.OpOverload):
            return self._number(node, given, form)
        named = {key: value for key, value in self._named(node) if key not in _FOR_THE_SERVER}
        spell: Callable[..., Any] | None = SPELLINGS.get(name)
        spelled = spell(build, node, form, named) if spell else None
        if spelled is None and not runtime.allows(node.target.name()):
            raise NotImplementedError
        if spelled is None and "dtype" in named and isinstance(form, Form):
            # Otherwise a factory would follow the default of whichever process it runs in.
            is_factory = "device" in axes.arguments(node)
            named["dtype"] = form.dtype if is_factory else named["dtype"]
        return build.call(node.target.name(), form, **named) if spelled is None else spelled

    def _named(self, node: Node) -> list[tuple[str, Any]]:
        """With the defaults, and with one number repeated where it stands for a list."""
        schema: Any = getattr(node.target, "_schema", None)
        given = {*(x.name for x in schema.arguments[: len(node.args)]), *node.kwargs}
        named = []
        for argument, value in zip(schema.arguments, axes.arguments(node).values(), strict=True):
            value, kind = self._mapped(value), str(argument.real_type)
            if argument.name not in given and re.search("ScalarType|MemoryFormat", kind):
                value = None
            if "List" in kind and value is not None and not isinstance(value, list | tuple):
                value = [value] * (argument.N or 1)
            named.append((argument.name, value))
        return named

    def _number(self, node: Node, given: Any, form: Any) -> Any:
        if node.target is torch.sym_ite:
            return self._build.call(
                "number.where", form, condition=given[0], a=given[1], b=given[2]
            )
        if node.target is operator.neg:
            return self._build.call("number.sub", form, a=0, b=given[0])
        if node.target not in _NUMBERS and form is None:
            raise NotImplementedError
        if node.target not in _NUMBERS:
            return self._build.size(form)
        operands = dict(zip("ab", given, strict=False))
        return self._build.call(f"number.{_NUMBERS[node.target]}", form, **operands)

    def _control(self, op: str, names: tuple[str, ...], given: Any, form: Any) -> Node:
        named: dict[str, Any] = {"states": []} if op == "scan" else {}
        named |= {name: x for name, x in zip(names, given, strict=True) if name != "block"}
        call = self._build.call(op, form, **named)
        call.meta["blocks"] = [x for x in given if isinstance(x, Graph)]
        return call
