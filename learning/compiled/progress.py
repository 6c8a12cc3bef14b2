"""A log of how far compiling has come, since the first start would otherwise be silent for a minute."""

import contextlib
import logging

from numba.core import event

log = logging.getLogger(__name__)
_KERNELS_PER_LINE = 20


class _Progress(event.Listener):
    def __init__(self) -> None:
        self._begun = self._done = 0

    def on_start(self, event: event.Event) -> None:
        if not self._begun:
            log.info("Compiling about 200 kernels for this processor. It takes a minute or so, and is done once")
        self._begun += 1

    def on_end(self, event: event.Event) -> None:
        self._done += 1
        if self._done % _KERNELS_PER_LINE == 0:
            log.info("Compiled %d kernels", self._done)


def logged_compiling() -> contextlib.AbstractContextManager[None]:
    """Kernels that are loaded from the cache log nothing."""
    return event.install_listener("numba:compile", _Progress())
