"""What the commands that need a deployment stopped have in common."""

import sys

from confluent_kafka import ConsumerGroupState, KafkaError

from ..errors import CollstreamError
from ..topics.admin import TIMEOUT_SECONDS, Admin
from ..topics.deployment import AGENTS, Deployment


def agreed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def stopped_groups(admin: Admin, deployment: Deployment) -> list[str]:
    """The deployment's groups that exist. Raises if one has a member."""
    groups, names = [], [deployment.group(agent) for agent in AGENTS]
    for name, future in admin.client.describe_consumer_groups(names, request_timeout=TIMEOUT_SECONDS).items():
        group = admin.result(f"describe group {name}", future, KafkaError.GROUP_ID_NOT_FOUND)
        if group and group.members:
            raise CollstreamError(
                f"{deployment.name} is running: group {name} has a member. Stop its workers, or wait out the session"
                " of one that was killed; `collstream up --kafka-only` runs the local Kafka without a worker"
            )
        if group and group.state != ConsumerGroupState.DEAD:
            groups.append(name)
    return groups
