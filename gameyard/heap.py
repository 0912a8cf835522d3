"""How a long-running role keeps its memory."""

import ctypes
import gc
import platform
import sys
import threading
import time

# Decoding a batch of objects makes this many containers, and nearly all go without the collector's help.
YOUNG_OBJECTS = 20_000
TIDY_SECONDS = 30
# A collection takes longer the more servers there are, so a process that has hardly grown goes without.
TIDY_GROWTH_BLOCKS = 2000
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def settle() -> None:
    """Call it once start-up is over."""
    # What start-up made lives for ever; a collection that walked it would pause a call.
    gc.collect()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    threading.Thread(target=_keep_tidy, name="heap", daemon=True).start()


def _keep_tidy() -> None:
    """A steady load may never set off a full collection, and only that empties Python's lists of spare objects."""
    tidied = sys.getallocatedblocks()
    while True:
        time.sleep(TIDY_SECONDS)
        if abs(sys.getallocatedblocks() - tidied) > TIDY_GROWTH_BLOCKS:
            gc.collect()
            if _glibc:
                _glibc.malloc_trim(0)
            tidied = sys.getallocatedblocks()


def keep_compact() -> None:
    """For a role whose threads and TLS connections come and go. Call it before they start."""
    if _glibc:
        # Each connection has a large buffer that it hardly touches. In pages of its own, that costs nothing.
        _glibc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        # The threads take turns under the interpreter's lock, so a heap for each would only hold more garbage.
        _glibc.mallopt(_M_ARENA_MAX, 1)
