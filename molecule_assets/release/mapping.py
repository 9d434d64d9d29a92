"""Map a file through libc. Python's mmap would hold a file handle for each, and a release may have thousands."""

import ctypes
import mmap
import os
import weakref
from pathlib import Path

from molecule_assets.release.shard import require_size

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_file(path: Path, size: int) -> memoryview:
    """The whole file, which must have this size. It is unmapped when the last view of it goes."""
    require_size(path, size)
    with path.open("rb") as file:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(path))
    mapped = (ctypes.c_char * size).from_address(address)
    weakref.finalize(mapped, _libc.munmap, address, size).atexit = False
    return memoryview(mapped).toreadonly()
