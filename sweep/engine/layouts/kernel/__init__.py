"""The kernel layout: a function of one run, turned into one CUDA kernel for a whole tile."""
