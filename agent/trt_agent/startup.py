"""Starting quickly: every command and every step of a build begins with a new interpreter."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects, and all of them stay: no collection need ever look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
