"""What `bench/gpu.sh` runs. `stages` lists it all, and is the place to start reading."""
