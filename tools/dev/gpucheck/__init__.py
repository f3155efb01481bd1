"""Checks Berth on a machine with a GPU, no LLVM and no network: docs/internals/cuda-runtime.md."""
