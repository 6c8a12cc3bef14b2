"""The names of a deployment's topics and groups."""

import re
from dataclasses import dataclass

from ..errors import CollstreamError, quoted
from ..settings import Settings, setting
from .catalogue import TOPICS

ROLES = ("devices", "iusds", "trainer")
AGENTS = ("router", *ROLES)  # Each is a consumer group. The router runs with the role `devices`.


@dataclass(frozen=True)
class Deployment(Settings):
    """Deployment."""

    name: str = setting("collstream", "prefix of every topic and consumer group", local=True)
    partitions: int = setting(
        8, "shares of the fleet; a snapshot moves it to another count", least=1, most=4096, local=True
    )
    replication: int = setting(
        0, "copies of each new topic; 0 is three, or fewer on a smaller cluster", least=0, most=9, local=True
    )
    record_topics: tuple[str, ...] = setting((), "your own topics of records, which are only read")
    label_topics: tuple[str, ...] = setting((), "your own topics of labels, which are only read")
    copy_of: str = setting("", "the name of another deployment, whose topic NAME.records is read too")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", self.name):
            wanted = "up to 200 letters, digits, '.', '_' and '-', the first a letter or digit"
            raise CollstreamError(f"COLLSTREAM_NAME must be {wanted}; not {quoted(self.name)}")
        if self.copy_of == self.name:
            raise CollstreamError("a copy needs a COLLSTREAM_NAME of its own, other than COLLSTREAM_COPY_OF")
        for topic in self.user_topics:
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise CollstreamError(f"{quoted(topic)} is not a Kafka topic's name")
            if topic in self.own_topics:
                raise CollstreamError(f"{topic} is the deployment's own, so it cannot be a record or label topic")
            if self.user_topics.count(topic) > 1:
                raise CollstreamError(f"{topic} is named twice among the record and label topics")

    def topic(self, kind: str) -> str:
        """The full name of one of the catalogue's topics."""
        return f"{self.name}.{kind}"

    def group(self, agent: str) -> str:
        return f"{self.name}.{agent}"

    @property
    def own_topics(self) -> list[str]:
        return [self.topic(kind) for kind in TOPICS]

    @property
    def user_topics(self) -> tuple[str, ...]:
        """Those that are only read."""
        return self.record_topics + self.label_topics + ((f"{self.copy_of}.records",) if self.copy_of else ())

    @property
    def sources(self) -> dict[str, str]:
        """The topics that the router reads, and how each is parsed."""
        records, labels = dict.fromkeys(self.record_topics, "records"), dict.fromkeys(self.label_topics, "labels")
        return dict.fromkeys((self.topic("records"), *self.user_topics), "own") | records | labels
