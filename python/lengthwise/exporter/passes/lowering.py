"""The passes from a traced program to the graph that a folder stores, for any device."""

from collections.abc import Callable, Mapping

from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph

from lengthwise.exporter.graph.calls import blocks_of
from lengthwise.exporter.graph.rewriting import remove_dead_code
from lengthwise.exporter.passes.conversion import converted
from lengthwise.exporter.passes.fusing import attention, epilogues, layers, norms, pointwise
from lengthwise.exporter.passes.fusing.recurrent import name_recurrences
from lengthwise.exporter.passes.fusing.splits import take_in_splits
from lengthwise.exporter.passes.simplifying import identities
from lengthwise.exporter.passes.simplifying.constants import fold_constants, share_weights
from lengthwise.exporter.passes.simplifying.views import shorten_views
from lengthwise.exporter.passes.skipping.unread import skip_unread_cells
from lengthwise.exporter.passes.unrounding import restore_vectors

# Each edits the graph in place, and leaves one that the runtime can run.
Pass = Callable[[Graph], None]

_TIDYING: tuple[Pass, ...] = (
    fold_constants,
    share_weights,
    identities.remove_identities,
    identities.skip_counting_tables,
    identities.skip_expansions,
    identities.fill_uniform_tensors,
    shorten_views,
    identities.merge_repeats,
)
PASSES: tuple[Pass, ...] = (
    *_TIDYING,
    name_recurrences,
    layers.name_linear_layers,
    layers.name_convolutions,
    layers.name_embeddings,
    layers.name_max_pooling,
    attention.name_attention,
    attention.share_heads,
    norms.name_norms,
    pointwise.fuse_rotations,
    pointwise.name_activations,
    pointwise.fuse_masks,
    *_TIDYING,
    epilogues.take_in_epilogues,
    # Before a query's layer is joined to those of the keys and values, which need every cell.
    skip_unread_cells,
    epilogues.join_layers,
    take_in_splits,
    norms.take_in_residuals,
    pointwise.fuse_gates,
    *_TIDYING,
)


def lowered(
    program: ExportedProgram,
    after_each: Callable[[str, Graph], None] | None = None,
    vectors: Mapping[str, Tensor] | None = None,
) -> Graph:
    """`program` is left as it was. `after_each` is told each pass's name, and what it has left.

    `vectors` are those of a 16-bit program's source, as `unrounding` finds them.
    """
    graph = converted(program)
    restore_vectors(graph, vectors or {})
    for rewrite in (remove_dead_code, *PASSES):
        _apply(rewrite, graph)
        if after_each:
            after_each(rewrite.__name__, graph)
    return graph


def _apply(rewrite: Pass, graph: Graph) -> None:
    """To its blocks first."""
    for node in graph.nodes:
        for block in blocks_of(node):
            _apply(rewrite, block)
    rewrite(graph)
    remove_dead_code(graph)
