"""The settings of the stages."""

from dataclasses import dataclass, field

from ..errors import CollstreamError
from ..learning.options import LearningOptions
from ..serializers.layout import Layout
from ..settings import Settings, setting

__all__ = ["AlarmOptions", "JoinOptions", "Layout", "Options"]
_DECADE_SECONDS = 10 * 365 * 86_400


@dataclass(frozen=True)
class JoinOptions(Settings):
    """Waiting for labels, and memory."""

    wait_seconds: float = setting(14 * 86_400.0, "how long a record waits for its label", least=0, most=_DECADE_SECONDS)
    early_label_seconds: float = setting(3600.0, "how long a label waits for its record", least=0, most=_DECADE_SECONDS)
    assume_label: str = setting("", "the label of a record that has none when its wait ends, such as ok")
    most_waiting: int = setting(200_000_000, "records that may wait; each partition has an equal share", least=1)
    most_waiting_gigabytes: float = setting(64.0, "storage that waiting records may take, shared likewise", least=0.001)
    device_expiry_days: float = setting(365.0, "a device that is silent for this long is forgotten", least=0)
    cache_megabytes: float = setting(2048.0, "device state that a worker keeps in memory", least=1)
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


@dataclass(frozen=True)
class Options:
    learning: LearningOptions = field(default_factory=LearningOptions)
    layout: Layout = field(default_factory=Layout)
    join: JoinOptions = field(default_factory=JoinOptions)
    labels_are_final: bool = False  # A labelled record stops waiting, since no correction can come.
    alarms: AlarmOptions = field(default_factory=AlarmOptions)

    def __post_init__(self) -> None:
        if self.alarms.alarms_per_day and not (self.alarms.alarm_on or self.join.assume_label):
            raise CollstreamError("COLLSTREAM_ALARMS_PER_DAY needs COLLSTREAM_ALARM_ON, the classes that raise alarms")
