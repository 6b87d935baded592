"""The experiments of `./run soak`."""
