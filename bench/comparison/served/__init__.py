"""The comparison of servers under load, on all the cores."""
