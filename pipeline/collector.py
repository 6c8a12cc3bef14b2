"""Python's garbage collector, tuned for a process that runs stages."""

import gc


def collect_rarely() -> None:
    """Call once the libraries are loaded.

    A full collection would walk all of numba and Faust, and a batch's many short-lived lists would set one off.
    """
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
