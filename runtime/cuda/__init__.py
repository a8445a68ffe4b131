"""Loads and runs CUDA kernels, on a GPU or on the simulator."""
