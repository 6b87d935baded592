"""From a module to a graph, and what the graph shows of its lengths, ranges and outputs."""
