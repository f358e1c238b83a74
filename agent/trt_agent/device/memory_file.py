"""Makes a file that is held in memory, and so needs no writable disk."""

import os

_CLOSE_ON_EXEC = 1


def create_memory_file(name: str) -> int:
    """Return the descriptor of a new, empty file. Conda's Python has no `os.memfd_create`."""
    import ctypes  # Here, so that only a daemon that needs it pays for its memory.

    libc = ctypes.CDLL(None, use_errno=True)
    descriptor: int = libc.memfd_create(os.fsencode(name), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
