"""The passes from a traced program to the module that is compiled for one GPU."""

from torch.export import ExportedProgram
from torch.fx import GraphModule

from lengthwise.exporter.graph import editing
from lengthwise.exporter.graph.axes import name_of
from lengthwise.exporter.passes.cuda.choices import Choose, plain
from lengthwise.exporter.passes.cuda.experts import write_out_experts
from lengthwise.exporter.passes.cuda.pooling import remove_ceil_mode
from lengthwise.exporter.passes.cuda.products import product_choices
from lengthwise.exporter.passes.cuda.rounding import centre_keys


def lowered(program: ExportedProgram, choose: Choose = plain) -> GraphModule:
    """`program` is left as it was."""
    module = editing.editable(program)
    graph = module.graph
    graph.eliminate_dead_code()
    for choice in product_choices(module):
        choose(choice).apply()
    if any(name_of(node) == "packed_attention" for node in graph.nodes):
        # It imports Triton, which only a CUDA build of PyTorch has.
        from lengthwise.exporter.passes.cuda.attention import attention_choices

        for choice in attention_choices(graph):
            choose(choice).apply()
    write_out_experts(graph)
    remove_ceil_mode(graph)
    graph.eliminate_dead_code()
    centre_keys(graph)
    module.recompile()
    return module
