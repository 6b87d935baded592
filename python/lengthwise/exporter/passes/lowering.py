"""The passes from a saved program to the graph that is compiled for one device."""

from collections.abc import Callable
from itertools import chain

from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from lengthwise.exporter.graph import editing
from lengthwise.exporter.passes.cuda.choices import Choose, plain
from lengthwise.exporter.passes.cuda.products import product_choices
from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from lengthwise.exporter.passes.pooling import remove_ceil_mode
from lengthwise.exporter.passes.quantization import recipe as recipes
from lengthwise.exporter.passes.rounding import centre_keys
from lengthwise.exporter.target import Target

_LAST_PASSES: tuple[Callable[[Graph], object], ...] = (
    remove_ceil_mode,
    Graph.eliminate_dead_code,
    centre_keys,
)


def lowered(
    program: ExportedProgram, target: Target, recipe: recipes.Recipe, choose: Choose = plain
) -> GraphModule:
    """`program` is left as it was. `recipe` is for int8, and `choose` for CUDA."""
    if target.device == "cpu":
        graph = KernelGraph(program, target.dtype)
        recipes.apply(recipe, graph)
        module = graph.module
    else:
        module = _for_cuda(program, choose)
    for rewrite in _LAST_PASSES:
        rewrite(module.graph)
    module.recompile()
    return module


def _for_cuda(program: ExportedProgram, choose: Choose) -> GraphModule:
    from lengthwise.exporter.passes.cuda.attention import attention_choices

    module = editing.editable(program)
    module.graph.eliminate_dead_code()
    for choice in chain(product_choices(module), attention_choices(module.graph)):
        choose(choice).apply()
    return module
