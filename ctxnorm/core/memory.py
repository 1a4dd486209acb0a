"""Refusing a job that would not fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil


def available_memory() -> int:
    """The bytes that this process may still take: the least of what is free and of its limits."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        room += [] if limit == psutil.RLIM_INFINITY else [limit - used.vms]
    # In a container. Without a limit, the file is missing or holds a word.
    with suppress(OSError, ValueError):
        room.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    return max(min(room), 0)


def check_memory(needed: float, job: str, remedy: str) -> None:
    if needed > (room := available_memory()):
        raise ValueError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB are "
            f"available: {remedy}."
        )
