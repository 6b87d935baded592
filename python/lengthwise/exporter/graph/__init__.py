"""Reading and editing a traced graph: its axes, its sizes, and what stands in a pass's way."""
