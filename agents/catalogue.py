"""Every metric that a worker serves. A name that ends in `_total` is a counter, and any other is a gauge."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

PREFIX = "collstream_"


class Metric(NamedTuple):
    about: str
    # Each label with the values known beforehand. Their counters start at zero, or `rate` would miss the first count.
    labels: Mapping[str, tuple[str, ...]] = {}
    # How the gauges of a worker's partitions become one.
    combine: Callable[[list[float]], float] = sum


_AGENTS = ("devices", "iusds", "trainer")
_KINDS = ("fleet", "forest", "boost", "extra", "anomaly", "peer")
_REFUSALS = (
    *("json", "size", "nesting", "shape", "device", "id", "label", "time", "features", "words"),
    *("classes", "span", "no_record", "waiting", "packet", "batch"),
    *("schema", "transform"),
)

CATALOGUE = {
    "records_total": Metric("Records answered."),
    "records_repeated_total": Metric("Of those, the copies of a record that still waits."),
    "labels_total": Metric("Labels joined to a record and learned."),
    "labels_changed_total": Metric("Records whose label a later one changed.", {"change": ("corrected", "withdrawn")}),
    "labels_ignored_total": Metric(
        "Labels that changed nothing: their record had that label, or a later one.",
        {"reason": ("repeated", "outdated")},
    ),
    "answers_total": Metric(
        "Answers, by the model with the most weight. The fleet's go by name, as `fleet:forest`.",
        {"model": ("none", "own", "peer")},
    ),
    "scored_total": Metric(
        "Answers that met their label, by the true class.", {"class": (), "outcome": ("right", "wrong")}
    ),
    "scores_withdrawn_total": Metric(
        "Those to subtract, because the label was later changed.", {"class": (), "outcome": ("right", "wrong")}
    ),
    "accuracy": Metric("Share of this worker's recently scored answers that were right."),
    "balanced_accuracy": Metric("Mean of this worker's recalls."),
    "recall": Metric("Share of a class's recently scored records that were answered with it.", {"class": ()}),
    "classes": Metric("Classes seen.", combine=max),
    "drift_flags_total": Metric("Times that a device was flagged as drifting."),
    "broken_feature": Metric(
        "1 for a feature that the models rely on, while it is broken across this worker's devices.",
        {"feature": (), "fault": ("missing", "type", "stuck")},
        max,
    ),
    "alarms_opened_total": Metric("Alarms opened.", {"class": (), "cause": ("evidence", "reopened")}),
    "alarms_closed_total": Metric("Alarms closed.", {"cause": ("recovered", "dismissed", "forgotten", "rule")}),
    "alarms_withheld_total": Metric("Incidents that began when the day's budget of alarms had no room."),
    "alarms_unexplained_total": Metric("Alarms that opened without reasons, since a storm had used up their time."),
    "open_alarms": Metric("Alarms that are open."),
    "withheld_alarms": Metric("Incidents that go on, and wait for room in the budget."),
    "alarms_waiting_for_labels": Metric("1 while no class has had enough labels to raise alarms.", combine=min),
    "alarm_probability": Metric("The probability from which records add up to an alarm.", combine=max),
    "dead_letters_total": Metric("Messages refused.", {"reason": _REFUSALS}),
    "waiting_records": Metric("Records that wait for a label, or for its correction."),
    "waiting_labels": Metric("Labels that wait for their record, and open spans."),
    "learning": Metric("1 unless learning is paused.", combine=min),
    "deferred_labels": Metric("Labels that are kept until learning resumes."),
    "records_expired_total": Metric("Records whose wait ended with no label."),
    "waiting_dropped_total": Metric("Records that stopped waiting early, because too many were waiting."),
    "records_lost_total": Metric("Messages that retention deleted before they were read."),
    "clock_behind_seconds": Metric("How far the slowest partition's clock is behind the present.", combine=max),
    "cached_devices": Metric("Devices in memory."),
    "devices_forgotten_total": Metric("Devices forgotten.", {"cause": ("tombstone", "silent")}),
    "examples_total": Metric("Labelled records offered to the fleet.", {"outcome": ("sent", "sampled_out")}),
    "chunks_total": Metric("Balanced chunks made by IUSDS."),
    "chunk_rows_total": Metric("Rows of chunks, before and after IUSDS.", {"class": (), "stage": ("before", "after")}),
    "chunk_removed_total": Metric(
        "Rows that each step of IUSDS removed.", {"step": ("noise", "outliers", "weak_ranges", "random")}
    ),
    "forests_trained_total": Metric("Forests trained."),
    "messages_skipped_total": Metric("Bad messages on the examples and training topics.", {"agent": _AGENTS[1:]}),
    "models_published_total": Metric("Models sent to the models topic.", {"kind": _KINDS}),
    "models_received_total": Metric("Models read from the models topic.", {"kind": _KINDS}),
    "models_skipped_total": Metric(
        "Models that could not be used.", {"reason": ("corrupt", "newer", "oversized", "slot")}
    ),
    "model_age_seconds": Metric("Time since this worker last received a model of a kind.", {"kind": ()}, max),
    "user_model_answering": Metric(
        "Share of about the last 1,000 records that a model of yours could answer.", {"model": ()}, min
    ),
    "lag_messages": Metric("Messages that an agent has yet to read. An internal message is a batch.", {"agent": ()}),
    "leases": Metric("Partitions that an agent holds on this worker.", {"agent": ()}),
    "checkpoints_total": Metric("Checkpoints.", {"agent": _AGENTS, "outcome": ("ok", "failed")}),
    "checkpoint_seconds_total": Metric("Time spent in checkpoints.", {"agent": _AGENTS}),
    "memory_bytes": Metric("Memory. The part `process` is the resident set, which holds the others.", {"part": ()}),
    "cpu_seconds_total": Metric("Processor time of the worker."),
    "healthy": Metric("1 while `/healthz` succeeds.", combine=min),
    "ready": Metric("1 while `/readyz` succeeds.", combine=min),
}
