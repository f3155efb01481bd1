"""Gives PyTorch tcmalloc and huge pages, without which it spends much of a step on page faults."""

import ctypes.util
import os
import sys


def restart_with_best_allocator() -> None:
    """These settings take effect only when a process starts. Its children inherit them."""
    settings = {"THP_MEM_ALLOC_ENABLE": "1", "KINETO_LOG_LEVEL": "6"}  # Quiet the profiler too.
    if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
        settings["LD_PRELOAD"] = tcmalloc
    if settings.keys() - os.environ.keys():
        os.execve(sys.executable, sys.orig_argv, settings | dict(os.environ))


def has_tcmalloc() -> bool:
    return "tcmalloc" in os.environ.get("LD_PRELOAD", "")
