"""What the commands that need a deployment stopped have in common."""

import sys

from confluent_kafka import ConsumerGroupState

from ..errors import CollstreamError
from ..topics.admin import Admin
from ..topics.deployment import AGENTS, Deployment


def agreed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def stopped_groups(admin: Admin, deployment: Deployment) -> list[str]:
    """The deployment's groups that exist. Raises if one has a member."""
    groups = []
    for name in map(deployment.group, AGENTS):
        group = admin.describe_group(name)
        if group and group.members:
            raise CollstreamError(
                f"{deployment.name} is running: group {name} has a member. Stop its workers, or wait out the session"
                " of one that was killed; `collstream up --kafka-only` runs the local Kafka without a worker"
            )
        if group and group.state != ConsumerGroupState.DEAD:
            groups.append(name)
    return groups
