"""A worker's options as they are now: its variables, and over them the changes from `collstream settings set`."""

import logging
from collections.abc import Iterator

from ..errors import CollstreamError, quoted
from ..pipeline.options import CHANGEABLE, Options
from ..pipeline.stages.protocol import Gauge
from ..serializers.settings import Variables

log = logging.getLogger(__name__)


class LiveOptions:
    def __init__(self, started_with: Options) -> None:
        self.options = self._started_with = started_with

    def use(self, changes: Variables) -> None:
        before, own = self.options.to_environment(), self._started_with.to_environment()
        self.options = self._changed(changes)
        for name, text in self.options.to_environment().items():
            if text != before[name] and text == own[name]:
                log.info("%s is %s again, as its variable says", name, quoted(text))
            elif text != before[name]:
                told = "%s is %s, by `collstream settings set`, which overrides the variable's %s"
                log.warning(told, name, quoted(text), quoted(own[name]))

    def _changed(self, changes: Variables) -> Options:
        """A change that no longer fits the variables is left out, so that it cannot keep workers from starting."""
        try:
            return self._started_with.changed(changes)
        except CollstreamError as error:
            log.error("A change from `collstream settings set` is ignored: %s", error)
        options = self._started_with
        for name in filter(changes.__contains__, CHANGEABLE):
            try:
                options = options.changed({name: changes[name]})
            except CollstreamError:
                continue
        return options

    def gauges(self) -> Iterator[Gauge]:
        yield ("learning",), self.options.join.learn
