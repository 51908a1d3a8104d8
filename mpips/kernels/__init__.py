"""Compiled kernels, and the back ends that run a graph's ops with them."""
