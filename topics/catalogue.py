"""A deployment's own topics: how each is made, and what one that someone else made must have."""

from collections.abc import Mapping
from typing import NamedTuple

# Of a whole batch, with its keys and headers. Producers set `message.max.bytes` to it.
MAX_MESSAGE_BYTES = 8 << 20
# A topic may take less, down to this. Larger messages then travel in parts.
MIN_MESSAGE_LIMIT_BYTES = 1_000_000

_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
_TOMBSTONE_MS = 4 * _DAY_MS

# What is lost on a cluster that refuses a config. Only `cleanup.policy=compact` is insisted on.
COSTS = {
    "min.insync.replicas": "the cluster's own setting decides how many copies must acknowledge a write",
    "unclean.leader.election.enable": "acknowledged messages can be lost, if the cluster allows unclean elections",
    "max.message.bytes": "large messages travel in parts, and large dead letters are cut short",
    "cleanup.policy": "the cluster's own policy applies, which must be delete",
    "segment.bytes": "compaction may come later, and restores take longer",
    "segment.ms": "old messages may stay longer, those of forgotten devices too",
    "max.compaction.lag.ms": "a forgotten device's state may stay in Kafka for longer",
    "delete.retention.ms": "a stopped worker's data folder may have to be rebuilt sooner",
    "retention.ms": "the cluster's own retention applies, and workers must not be stopped for longer",
    "retention.bytes": "a long backlog can lose unread messages, if the cluster limits a partition's size",
}


def max_message_bytes(configs: Mapping[str, str]) -> int:
    """The largest message that a topic takes. A hosted cluster may leave any config out of its replies."""
    return min(int(configs.get("max.message.bytes", MIN_MESSAGE_LIMIT_BYTES)), MAX_MESSAGE_BYTES)


def tombstone_ms(configs: Mapping[str, str]) -> int:
    """How long a compacted topic is sure to keep a tombstone. Kafka's default is a day; Redpanda's, -1, is for ever."""
    kept_ms = int(configs.get("delete.retention.ms", _DAY_MS))
    return kept_ms if kept_ms >= 0 else _TOMBSTONE_MS


class Topic(NamedTuple):
    """How one kind of topic is made."""

    keep_days: int | None  # None is compacted: the last value of each key, for ever.
    sharded: bool = False  # Made with the deployment's partition count, and not with one.
    any_partitions: bool = False
    large: bool = True  # Whether its messages may be over 1 MB.
    compactable: bool = False  # Whether a user may choose to keep only the last message of each key.
    wishes: Mapping[str, str] = {}  # Better values for some of its configs, which more clusters refuse.

    @property
    def required_configs(self) -> dict[str, str]:
        return {"cleanup.policy": "compact"} if self.keep_days is None else {}

    def configs(self, replication: int) -> dict[str, str]:
        configs: dict[str, object] = {
            "min.insync.replicas": 2 if replication > 2 else 1,
            "unclean.leader.election.enable": "false",
        }
        if self.large:
            configs["max.message.bytes"] = MAX_MESSAGE_BYTES
        if self.keep_days is None:
            # Only closed segments are compacted, so short ones keep restores quick and make forgetting real.
            configs |= {"cleanup.policy": "compact", "segment.bytes": 64 << 20, "segment.ms": _HOUR_MS}
            configs |= {"max.compaction.lag.ms": _DAY_MS, "delete.retention.ms": _TOMBSTONE_MS}
        else:
            configs |= {"cleanup.policy": "delete", "retention.ms": self.keep_days * _DAY_MS, "segment.ms": _DAY_MS}
            configs["retention.bytes"] = -1
        return {name: str(value) for name, value in configs.items()}

    def misfit(self, partitions: int, configs: Mapping[str, str], deployment_partitions: int) -> str | None:
        """Why a topic with these partitions and configs cannot serve as this one."""
        policy = configs.get("cleanup.policy") or self.required_configs.get("cleanup.policy", "delete")
        if not self.any_partitions and self.sharded and partitions != deployment_partitions:
            return (
                f"its partition count is {partitions}, for life, but COLLSTREAM_PARTITIONS is {deployment_partitions};"
                " a snapshot moves a deployment to another count"
            )
        if not self.any_partitions and not self.sharded and partitions != 1:
            return f"it has {partitions} partitions, and must have one"
        if self.keep_days is None and policy != "compact":
            return f"its cleanup.policy is {policy}, which would delete state; set it to compact"
        if self.keep_days is not None and "compact" in policy and not self.compactable:
            return f"its cleanup.policy is {policy}, which would drop unread messages; set it to delete"
        if self.large and (limit_bytes := max_message_bytes(configs)) < MIN_MESSAGE_LIMIT_BYTES:
            return f"its max.message.bytes is {limit_bytes}; set it to at least {MIN_MESSAGE_LIMIT_BYTES}"
        return None


TOPICS = {
    "records": Topic(7, sharded=True, any_partitions=True, large=False),
    "predictions": Topic(7, sharded=True, any_partitions=True, large=False, compactable=True),
    "alarms": Topic(30, sharded=True, any_partitions=True, large=False),
    # A tombstone must follow its alarm into the same partition, so this one's count is fixed.
    "open-alarms": Topic(None, sharded=True, large=False),
    "dead-letters": Topic(14, any_partitions=True),
    "by-device": Topic(7, sharded=True),
    "replies": Topic(1, wishes={"retention.ms": "600000", "segment.ms": "600000"}),  # To the queries of `serve`.
    "alarm-verdicts": Topic(30),  # What people said of alarms, in the console.
    "examples": Topic(7),
    "training": Topic(7),
    # Every starting worker reads all of it, and every checkpoint outdates most of it.
    "models": Topic(None, wishes={"segment.ms": "60000"}),
    "settings": Topic(None, large=False),
    "devices-state": Topic(None, sharded=True),
    "devices-waiting": Topic(None, sharded=True),
    "iusds-state": Topic(None),
    "trainer-state": Topic(None),
}
