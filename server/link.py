"""The server's connection to a deployment. It outlasts a Kafka that is away, and topics that are made again."""

import asyncio
import logging
from dataclasses import dataclass
from typing import NoReturn

from ..errors import CollstreamError
from ..topics.admin import Admin, TopicInfo
from ..topics.catalogue import TOPICS
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.trouble import UnreachableError
from .responses import HttpError
from .sender import Sender
from .tail import Tail

log = logging.getLogger(__name__)
_LOOK_SECONDS, _PATIENCE_SECONDS = 2, 5


@dataclass
class Clients:
    sender: Sender
    tail: Tail


class Link:
    """Keeps the Kafka clients and the list of topics up to date."""

    def __init__(self, connection: Connection, deployment: Deployment, timeout_seconds: float) -> None:
        self.connection, self.deployment, self.timeout_seconds = connection, deployment, timeout_seconds
        self.topics: dict[str, TopicInfo] = {}  # Those that exist, by their kinds.
        self._admin: Admin | None = None
        self._clients: Clients | None = None
        self._problem: str | None = None
        self._looked = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    async def clients(self, *kinds: str) -> Clients:
        """The Kafka clients, or a 503 while Kafka is away. If one of these topics is missing, it looks again first."""
        await self._looked.wait()
        if not self._problem and not all(kind in self.topics for kind in kinds):
            await self.look()
        if self._problem or not self._clients:
            raise HttpError(503, self._problem or "the connection to Kafka is being made again", stored=False)
        return self._clients

    async def run(self) -> NoReturn:
        while True:
            await self.look()
            await asyncio.sleep(_LOOK_SECONDS)

    async def look(self) -> None:
        """Find out which topics there are now. Callers at the same time share one look."""
        if not self._looking or (self._looking.done() and not self._looking.exception()):
            self._looking = asyncio.create_task(self._look())
        looking = self._looking
        await asyncio.wait([looking], timeout=_PATIENCE_SECONDS)
        if looking.done():
            looking.result()
        else:
            self._report(f"Kafka at {self.connection.brokers} does not answer")
        self._looked.set()

    async def _look(self) -> None:
        try:
            self._admin = admin = self._admin or await asyncio.to_thread(Admin, self.connection)
            found = await asyncio.to_thread(admin.describe, self.deployment.own_topics)
            topics = {kind: found[name] for kind in TOPICS if (name := self.deployment.topic(kind)) in found}
            if any(kind not in topics or topics[kind].id != old.id for kind, old in self.topics.items()):
                self._drop_clients()
            self.topics = topics
            self._clients = self._clients or Clients(
                Sender(self.connection, self.timeout_seconds, self.fail),
                Tail(self.connection, self.deployment, admin, self.fail),
            )
        except CollstreamError as error:
            if not (self._admin or isinstance(error, UnreachableError)):
                raise  # The first login was refused, which waiting will not mend.
            return self._report(str(error))
        return self._report(None)

    def fail(self, error: CollstreamError) -> None:
        """Drop the clients after a fatal error. The next look makes new ones."""
        self._drop_clients()
        self._report(str(error))

    def _drop_clients(self) -> None:
        if clients := self._clients:
            clients.sender.close()
            clients.tail.close()
        self._clients = None

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            log.warning("%s", problem)
        elif self._problem and not problem:
            log.info("Kafka answers again")
        self._problem = problem

    def no_worker_yet(self) -> str:
        return f"no worker of this release has run as {self.deployment.name} on this cluster; start one, or see --name"
