"""Development tools, run through `./run`."""
