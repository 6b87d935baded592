"""From a module to a plain graph, and what that shows of its lengths, ranges and outputs."""
