"""Runs a graph on rows that lie end to end, so that it computes no padding.

The graph is read as it would run on one row. A tensor with the row's length as an axis then holds
every row's cells along that axis, and any other tensor that differs by row holds the rows along
its batch axis. Most of a transformer acts on each cell by itself, and runs as it is. Positions
restart at each row, pooling becomes a segment reduction, and attention its variable-length form.

`segments` knows where the rows are, `step` presents one operation, `cells`, `along`, `attention`
and `recurrent` have the rules, `static` evaluates what depends on the length alone, and `module`
applies them.
"""
