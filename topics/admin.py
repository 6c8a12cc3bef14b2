"""Creating, checking and describing topics."""

# confluent-kafka does not declare all of its documented names as exports.
# pyright: reportPrivateImportUsage=false

import contextlib
import functools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from ..errors import CollstreamError
from .catalogue import COSTS, TOPICS, Topic, max_message_bytes
from .connection import Connection
from .deployment import Deployment
from .trouble import Trouble, UnreachableError, failure

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 30
_SAFE_REPLICATION, _OFFSETS_SECONDS = 3, 5
_REFUSED_CONFIGS = KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST
_UNSUPPORTED = KafkaError.UNSUPPORTED_VERSION, KafkaError._UNSUPPORTED_FEATURE, KafkaError.INVALID_REQUEST
_NO_COORDINATOR = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)

Partition = TypeVar("Partition", bound=tuple[str, int])


class TopicInfo(NamedTuple):
    id: str  # A topic that is deleted and made again has a new one.
    partitions: int
    led: bool  # Every partition has a leader.


class Cluster(NamedTuple):
    """What `ensure_topics` found. Topics go by their full names."""

    id: str
    topics: dict[str, TopicInfo]  # The deployment's own, and the user's.
    configs: dict[str, dict[str, str]]  # Of its own only.

    @property
    def max_message_bytes(self) -> dict[str, int]:
        return {topic: max_message_bytes(configs) for topic, configs in self.configs.items()}


class Admin:
    """A connected admin client. Calls block, and fail with a CollstreamError; an UnreachableError may pass."""

    def __init__(self, connection: Connection) -> None:
        self._trouble = Trouble(connection)
        self.client = AdminClient(connection.confluent(), error_cb=self._trouble)
        weakref.finalize(self, _close, self.client).atexit = False  # A thread may be using it still.
        found = self.client.describe_cluster(request_timeout=TIMEOUT_SECONDS)
        give_up = time.monotonic() + 2  # Long enough for each broker named to be tried.
        while not self._answered(found):
            self.client.poll(0)
            self._trouble.raise_if_refused()
            if self._trouble.all_down and time.monotonic() > give_up:
                raise self._trouble.unreachable()
        if found.exception():
            raise self._trouble.unreachable()
        self.cluster_id: str = found.result().cluster_id
        self.broker_ids: list[int] = [node.id for node in found.result().nodes]

    def result(self, doing: str, future: Future[Any], *harmless: int) -> Any:
        """The answer to a request, or None if it failed with one of the harmless codes."""
        while not self._answered(future):
            self.client.poll(0)
        try:
            return future.result()
        except KafkaException as error:
            if error.args[0].code() in harmless:
                return None
            raise failure(doing, error.args[0]) from None
        finally:
            self.client.poll(0)  # Or its log lines pile up.

    def _answered(self, future: Future[Any]) -> bool:
        """Whether a request has its answer, after a short wait.

        librdkafka asks the broker that its last metadata named, even a dead one. New metadata names another.
        """
        if not wait([future], 0.25).done:
            with contextlib.suppress(KafkaException):
                self.client.list_topics("__consumer_offsets", timeout=0.25)
        return future.done()

    def describe(self, topics: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of these topics that exist. Asking creates none."""
        found = {}
        futures = self.client.describe_topics(TopicCollection(list(topics)), request_timeout=TIMEOUT_SECONDS)
        for name, future in futures.items():
            if topic := self.result(f"describe topic {name}", future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                led = all(partition.leader is not None and partition.leader.id >= 0 for partition in topic.partitions)
                found[name] = TopicInfo(str(topic.topic_id), len(topic.partitions), led)
        return found

    def configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        """The configs of those of these topics that exist."""
        found, resources = {}, [ConfigResource(ResourceType.TOPIC, name) for name in topics]
        futures = self.client.describe_configs(resources, request_timeout=TIMEOUT_SECONDS) if resources else {}
        for resource, future in futures.items():
            doing = f"read the configs of topic {resource.name}"
            entries = self.result(doing, future, KafkaError.UNKNOWN_TOPIC_OR_PART, *_UNSUPPORTED) or {}
            if _error_code(future) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                found[resource.name] = {name: entry.value for name, entry in entries.items() if entry.value}
        return found

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def end_offsets(self, partitions: Iterable[Partition], *, committed: bool = True) -> dict[Partition, int]:
        """The offset after each partition's last message.

        Committed messages end at the first transaction that is still open.
        """
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(partitions, OffsetSpec.latest(), isolation)

    def _offsets(self, partitions: Iterable[Partition], which: Any, isolation: Any) -> dict[Partition, int]:
        if not (asked := {partition: TopicPartition(*partition) for partition in partitions}):
            return {}
        wanted: Any = dict.fromkeys(asked.values(), which)
        futures = self.client.list_offsets(wanted, isolation_level=isolation, request_timeout=_OFFSETS_SECONDS)
        try:
            return {p: self.result(f"find the offsets of {p[0]}", futures[each]).offset for p, each in asked.items()}
        except CollstreamError as error:  # A partition that is new, or between leaders, gives errors of many kinds.
            raise UnreachableError(str(error)) from None

    def has_members(self, group: str) -> bool:
        """From every broker's list of groups, since a worker must not use `_ask_coordinator`."""
        listing = self.result("list the groups", self.client.list_consumer_groups(request_timeout=_OFFSETS_SECONDS))
        states = {each.state for each in listing.valid if each.group_id == group}
        if not states and listing.errors:
            raise UnreachableError(f"cannot find group {group}: {listing.errors[0]}")
        return not states <= {ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD}

    def describe_group(self, group: str) -> Any:
        """None if there is no such group."""
        request = functools.partial(self.client.describe_consumer_groups, [group])
        return self._ask_coordinator(f"describe group {group}", request, KafkaError.GROUP_ID_NOT_FOUND)

    def group_offsets(self, group: str) -> dict[tuple[str, int], int]:
        """All that the group has committed, by topic and partition."""
        request = functools.partial(self.client.list_consumer_group_offsets, [ConsumerGroupTopicPartitions(group)])
        found = self._ask_coordinator(f"read the offsets of group {group}", request).topic_partitions or ()
        return {(tp.topic, tp.partition): tp.offset for tp in found if tp.offset >= 0}

    def set_group_offsets(self, group: str, offsets: Mapping[tuple[str, int], int]) -> None:
        """Of a group that has no members."""
        if offsets:
            wanted = ConsumerGroupTopicPartitions(group, [TopicPartition(*tp, at) for tp, at in offsets.items()])
            request = functools.partial(self.client.alter_consumer_group_offsets, [wanted])
            self._ask_coordinator(f"set the offsets of group {group}", request)

    def _ask_coordinator(self, doing: str, request: Callable[..., Mapping[str, Future[Any]]], *harmless: int) -> Any:
        """On a new cluster, a group's coordinator takes a moment to be ready.

        If the coordinator is lost during such a request, librdkafka can abort the process (its issue 4605).
        """
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            [future] = request(request_timeout=TIMEOUT_SECONDS).values()
            found = self.result(doing, future, *harmless, *_NO_COORDINATOR * (time.monotonic() < deadline))
            if _error_code(future) not in _NO_COORDINATOR:
                return found
            time.sleep(0.2)

    def shorten_retention(self, topics: Iterable[str], seconds: int) -> None:
        self.set_configs(topics, {"retention.ms": str(seconds * 1000), "segment.ms": str(seconds * 1000 // 6)})

    def set_configs(self, topics: Iterable[str], configs: Mapping[str, str]) -> None:
        entries = [ConfigEntry(*config, incremental_operation=AlterConfigOpType.SET) for config in configs.items()]
        resources = [ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries) for name in topics]
        for resource, future in self.client.incremental_alter_configs(resources).items():
            self.result(f"set {' and '.join(configs)} of topic {resource.name}", future)

    def safe_replication(self) -> int:
        """Three, or the size of a smaller cluster. A broker that happens to be down must not shrink it."""
        if len(self.broker_ids) >= _SAFE_REPLICATION:
            return _SAFE_REPLICATION
        broker = ConfigResource(ResourceType.BROKER, str(self.broker_ids[0]))
        future = self.client.describe_configs([broker], request_timeout=TIMEOUT_SECONDS)[broker]
        harmless = KafkaError.CLUSTER_AUTHORIZATION_FAILED, *_UNSUPPORTED
        entries = self.result("read the broker's configs", future, *harmless) or {}
        meant = entries.get("offsets.topic.replication.factor")
        return min(_SAFE_REPLICATION, max(len(self.broker_ids), int(meant.value) if meant and meant.value else 1))


def _close(client: AdminClient) -> None:
    """Close a client, on a thread that is not its own.

    The garbage collector may run inside one of the client's callbacks, and librdkafka aborts the process if a client is
    destroyed there.
    """
    close = functools.partial(client.__exit__, None, None, None)
    if threading.get_ident() == threading.main_thread().ident:
        close()
    else:
        threading.Thread(target=close, daemon=False).start()


def ensure_topics(connection: Connection, deployment: Deployment) -> Cluster:
    """Create the deployment's missing topics, unless one that exists does not fit. Workers may race to do so."""
    admin, deadline = Admin(connection), time.monotonic() + TIMEOUT_SECONDS
    cluster = check_topics(admin, deployment)
    if missing := [kind for kind in TOPICS if deployment.topic(kind) not in cluster.topics]:
        _create(admin, deployment, missing)
    # The controller answers before the brokers have heard of the new topics.
    while late := [t for t in deployment.own_topics if not (t in cluster.configs and cluster.topics[t].led)]:
        if time.monotonic() > deadline:
            raise UnreachableError(f"topic {late[0]} has a partition with no leader")
        time.sleep(0.1)
        cluster = check_topics(admin, deployment)
    return cluster


def ensure_input(connection: Connection, deployment: Deployment) -> None:
    """Create NAME.records if it is missing. The rest are left to a worker, which knows their partition count."""
    ensure_topic(connection, deployment, "records")


def ensure_topic(connection: Connection, deployment: Deployment, kind: str) -> None:
    admin = Admin(connection)
    if not admin.describe([deployment.topic(kind)]):
        _create(admin, deployment, [kind])


def check_topics(admin: Admin, deployment: Deployment) -> Cluster:
    """Describe the topics that exist, changing nothing. Raises if one does not fit, or one of the user's is missing."""
    topics = admin.describe([*deployment.own_topics, *deployment.user_topics])
    for name in deployment.user_topics:
        if name not in topics:
            raise CollstreamError(f"topic {name} does not exist; record and label topics are yours to create")
    configs = admin.configs(name for name in deployment.own_topics if name in topics)
    for kind, topic in TOPICS.items():
        name = deployment.topic(kind)
        if name in configs and (why := topic.misfit(topics[name].partitions, configs[name], deployment.partitions)):
            raise CollstreamError(f"topic {name} does not fit: {why}")
    return Cluster(admin.cluster_id, topics, configs)


def _create(admin: Admin, deployment: Deployment, kinds: Iterable[str]) -> None:
    """Create topics with the configs that the cluster takes. Hosted ones refuse some, and do not all say which."""
    replication, refused = deployment.replication or admin.safe_replication(), dict[str, list[str]]()

    def request(kind: str, configs: dict[str, str], *, validate_only: bool = False) -> Future[Any]:
        name, partitions = deployment.topic(kind), deployment.partitions if TOPICS[kind].sharded else 1
        new = NewTopic(name, partitions, replication, config=configs)
        return admin.client.create_topics([new], validate_only=validate_only, request_timeout=TIMEOUT_SECONDS)[name]

    def is_taken(kind: str, future: Future[Any], *refusals: int) -> bool:
        admin.result(f"create topic {deployment.topic(kind)}", future, KafkaError.TOPIC_ALREADY_EXISTS, *refusals)
        return _error_code(future) not in refusals

    def accepted_configs(kind: str, topic: Topic) -> dict[str, str]:
        accepted = topic.required_configs
        for name, value in [*topic.configs(replication).items(), *topic.wishes.items()]:
            if is_taken(kind, request(kind, accepted | {name: value}, validate_only=True), *_REFUSED_CONFIGS):
                accepted[name] = value
        return accepted

    futures = {kind: request(kind, TOPICS[kind].configs(replication) | dict(TOPICS[kind].wishes)) for kind in kinds}
    for kind, future in futures.items():
        if not is_taken(kind, future, *_REFUSED_CONFIGS):
            is_taken(kind, request(kind, accepted := accepted_configs(kind, TOPICS[kind])))
            for name in TOPICS[kind].configs(replication).keys() - accepted:
                refused.setdefault(name, []).append(kind)
    for name, where in sorted(refused.items()):
        log.warning("The cluster refused the config %s for %s, so %s", name, ", ".join(where), COSTS[name])


def _error_code(future: Future[Any]) -> int | None:
    return error.args[0].code() if (error := future.exception()) else None
