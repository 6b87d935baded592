"""The passes from a saved program to the graph that is compiled for one device."""

from collections.abc import Callable

from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from lengthwise.exporter.passes.flash import use_flash_attention
from lengthwise.exporter.passes.kernels.rewrite import KernelGraph
from lengthwise.exporter.passes.pooling import remove_ceil_mode
from lengthwise.exporter.passes.quantization import recipe as recipes
from lengthwise.exporter.passes.rounding import centre_keys
from lengthwise.exporter.target import Target

_LAST_PASSES: tuple[Callable[[Graph], object], ...] = (
    use_flash_attention,
    remove_ceil_mode,
    Graph.eliminate_dead_code,
    centre_keys,
)


def lowered(program: ExportedProgram, target: Target, recipe: recipes.Recipe) -> GraphModule:
    """`program` is left as it was. `recipe` is for int8."""
    if target.device == "cpu":
        graph = KernelGraph(program, target.dtype)
        recipes.apply(recipe, graph)
        module = graph.module
    else:
        module = program.module(check_guards=False)
    for rewrite in _LAST_PASSES:
        rewrite(module.graph)
    module.recompile()
    return module
