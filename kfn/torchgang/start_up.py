"""What each of our programs does first."""

import atexit
import gc
import os


def shorten_start_up() -> None:
    # Most of a render is start-up. Searching its objects for garbage, now or at the exit, finds none, and pydantic
    # would read every installed package's metadata to look for plugins.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
