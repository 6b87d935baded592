"""Passes that take work out of a graph, and add no operator of the runtime's own."""
