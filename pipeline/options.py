"""The settings of the stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from ..errors import CollstreamError
from ..learning.options import LearningOptions
from ..serializers.layout import Layout
from ..settings import Settings, setting

__all__ = ["CHANGEABLE", "AlarmOptions", "JoinOptions", "Layout", "Options"]
_DECADE_SECONDS = 10 * 365 * 86_400


@dataclass(frozen=True)
class JoinOptions(Settings):
    """Waiting for labels, and memory."""

    wait_seconds: float = setting(14 * 86_400.0, "how long a record waits for its label", least=0, most=_DECADE_SECONDS)
    early_label_seconds: float = setting(3600.0, "how long a label waits for its record", least=0, most=_DECADE_SECONDS)
    assume_label: str = setting("", "the label of a record that has none when its wait ends, such as ok")
    learn: bool = setting(True, "false pauses learning: labels are kept, and learned when it is true again")
    most_waiting: int = setting(200_000_000, "records that may wait; each partition has an equal share", least=1)
    most_waiting_gigabytes: float = setting(64.0, "storage that waiting records may take, shared likewise", least=0.001)
    device_expiry_days: float = setting(365.0, "a device that is silent for this long is forgotten", least=0)
    cache_megabytes: float = setting(2048.0, "device state that a worker keeps in memory", least=1, local=True)
    fleet_labels_per_second: float = setting(
        1000.0, "past this rate the fleet's models learn from a sample; devices still learn from every label", least=1
    )


@dataclass(frozen=True)
class AlarmOptions(Settings):
    """Alarms."""

    alarm_on: tuple[str, ...] = setting((), "the classes that raise alarms; with an assumed label, all the others")
    alarm_probability: float = setting(
        0.5, "records with a higher probability of those classes add up to an alarm", least=0.001, most=0.999
    )
    alarms_per_day: int = setting(
        0, "a budget for the fleet, which then sets the probability; 0 is none", least=0, most=1_000_000
    )


# The variables that can change under a running stage.
CHANGEABLE = ("COLLSTREAM_THRESHOLDS", "COLLSTREAM_OBJECTIVE", "COLLSTREAM_LEARN", *AlarmOptions().to_environment())


@dataclass(frozen=True)
class Options:
    """All the stages' settings. None is a secret or names code, so they may be stored."""

    learning: LearningOptions = field(default_factory=LearningOptions)
    layout: Layout = field(default_factory=Layout)
    join: JoinOptions = field(default_factory=JoinOptions)
    labels_are_final: bool = False  # A labelled record stops waiting, since no correction can come.
    alarms: AlarmOptions = field(default_factory=AlarmOptions)

    def __post_init__(self) -> None:
        if self.alarms.alarms_per_day and not (self.alarms.alarm_on or self.join.assume_label):
            raise CollstreamError("COLLSTREAM_ALARMS_PER_DAY needs COLLSTREAM_ALARM_ON, the classes that raise alarms")

    @classmethod
    def from_environment(cls, variables: Mapping[str, str], labels_are_final: bool = False) -> Self:
        return cls(
            LearningOptions.from_environment(variables),
            Layout.from_environment(variables),
            JoinOptions.from_environment(variables),
            labels_are_final,
            AlarmOptions.from_environment(variables),
        )

    @property
    def groups(self) -> tuple[Settings, ...]:
        return self.learning, self.layout, self.join, self.alarms

    def to_environment(self) -> dict[str, str]:
        return {name: text for group in self.groups for name, text in group.to_environment().items()}

    def changed(self, changes: Mapping[str, str]) -> Self:
        """With those of these variables that are CHANGEABLE."""
        allowed = {name: text for name, text in changes.items() if name in CHANGEABLE}
        return self.from_environment(self.to_environment() | allowed, self.labels_are_final)
