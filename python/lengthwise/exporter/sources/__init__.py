"""From what the user names to a `Description`: a module of their own, or a published model."""
