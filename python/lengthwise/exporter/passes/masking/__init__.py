"""Makes an unchanged model give, in a padded batch, the answers that it gives each row alone.

torch.export states every tensor's shape in terms of the input sizes. Evaluated on one row's own
lengths, those expressions say which cells of any intermediate tensor are real. The pass keeps one
invariant: the real cells lead along each length, and hold what that row would compute alone. The
other cells may hold anything, NaN included.

`layout` follows axes through views, `padded` finds and moves real cells, `call` presents one
operation, `rules` treats each one that would break the invariant, and `module` applies them.
"""
