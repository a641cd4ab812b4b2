"""Devices, their memory, and Triton kernels."""
