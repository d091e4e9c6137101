"""Threads for work that scoring should not have to share a core with."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import get_native_id

NICENESS = 10


def background_thread(name: str) -> ThreadPoolExecutor:
    """Threads that it starts inherit its low priority."""
    return ThreadPoolExecutor(1, name, initializer=_give_way)


def _give_way() -> None:
    if sys.platform == "linux":  # where each thread has a priority of its own
        thread = get_native_id()
        os.setpriority(os.PRIO_PROCESS, thread, max(NICENESS, os.getpriority(os.PRIO_PROCESS, thread)))
