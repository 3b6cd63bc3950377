"""The back end for NVIDIA GPUs. It is the only reader that imports pynvml."""
