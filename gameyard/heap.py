"""How a long-running role keeps its memory."""

import ctypes
import gc
import platform

# Decoding a batch of objects makes this many containers, and nearly all go without the collector's help.
YOUNG_OBJECTS = 20_000
_M_MMAP_THRESHOLD, _OWN_PAGES_BYTES = -3, 128 * 1024


def settle() -> None:
    """Call it once start-up is over."""
    # What start-up made lives for ever; a collection that walked it would pause a call.
    gc.collect()
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)


def keep_large_buffers_apart() -> None:
    """For a role that opens and closes many TLS connections, each with a large and mostly untouched buffer.

    Unless this limit is fixed, glibc raises it at the first close, and such buffers then leave holes in the heap.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES_BYTES)
