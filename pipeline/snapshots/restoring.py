"""What a deployment holds after a restore: what the snapshot had learned, and what has happened since.

What has happened is what the deployment has read and announced: its place in each input, the records that wait, its
devices' recent readings and its alarms. Those stay, since reading again would bring back the labels that are to go.
"""

import dataclasses
import itertools
from collections import defaultdict

import numpy as np

from ...serializers.activity import load_activity
from ...serializers.alarms import dump_rule, load_rule
from ...serializers.devices import with_history_of
from ...serializers.labels import Span, load_label
from ...serializers.progress import Position, dump_progress
from ...serializers.resumption import Reach, dump_reaches, load_reaches
from ...serializers.snapshots import MODELS, OFFSETS, state_table, waiting_table
from ...serializers.waiting import Entries
from ..alarms.budget import BUDGET_PREFIX
from ..devices import rows
from ..devices.read_before import was_read
from ..join.keys import text_key
from ..join.store import JoinStore
from .moving import Mover, dump_activity, in_batches
from .repartition import distinct, repartitioned
from .snapshot import Snapshot


def restored(snapshot: Snapshot, current: Snapshot, now_ms: int) -> Snapshot:
    """The rows that take the place of `current`'s. It changes both its arguments."""
    header = snapshot.header
    if header.counts:
        _leave_backtest(snapshot, now_ms)
    if header.cluster_id != current.header.cluster_id:
        _forget_sources(snapshot)
    new = repartitioned(snapshot, current.header.partitions)
    has_run = any(current.rows(rows.ACTIVITY_PREFIX))
    for partition in new.partitions:
        _keep_waiting(new, current, partition)
        _keep_progress(new, current, partition)
        _keep_devices(new, current, partition)
        if has_run:
            _keep_alarms(new, current, partition)
        spending = new.state(partition).get(rows.ALARM_BUDGET_KEY)
        new.scratch.table(MODELS).put(f"{BUDGET_PREFIX}{partition}".encode(), spending)
    return new


def _leave_backtest(snapshot: Snapshot, now_ms: int) -> None:
    """Nobody was told of its alarms, and the time since its history ended is no silence of the devices."""
    for partition in snapshot.partitions:
        table = snapshot.state(partition)
        for prefix in rows.WATCH_PREFIX, rows.ALARM_PREFIX:
            snapshot.scratch.clear(state_table(partition), prefix)
        for key in [key for key, _ in table.scan(rows.ACTIVITY_PREFIX)]:
            activity, recent = load_activity(table.get(key) or b"")
            table.put(key, dump_activity(activity._replace(seen_ms=now_ms), recent))
        if snapshot.header.ledger:  # Only that `Fleet` knew its records' ids.
            snapshot.scratch.clear(waiting_table(partition))


def _forget_sources(snapshot: Snapshot) -> None:
    """Some clusters give topics no ids, so a name alone could be taken for the same topic."""
    snapshot.scratch.clear(OFFSETS)
    for partition, key in itertools.product(snapshot.partitions, (rows.PROGRESS_KEY, rows.READ_BEFORE_KEY)):
        snapshot.state(partition).put(key, None)


def _keep_waiting(new: Snapshot, current: Snapshot, partition: int) -> None:
    """Add the records that the snapshot had not read, without their labels."""
    if not any(current.scratch.rows(waiting_table(partition))):
        return
    source, target = current.join(partition), new.join(partition)
    mover, first_place = Mover(current.model(partition).classes, new.model(partition)), target.records.next_place
    positions, reaches = new.progress(partition)[1], defaultdict[int, list[Reach]](list)
    own = (Reach(name, np.array([[at.next_offset, at.next_item]])) for name, at in positions.items())
    for reach in (*own, *load_reaches(new.state(partition).get(rows.READ_BEFORE_KEY))):
        reaches[text_key(reach.source)].append(reach)
    # A record that came under release 0.1.0 names no source. It is older than any snapshot of its deployment.
    is_related = bool(positions.keys() & current.progress(partition)[1].keys())
    unread = (
        mover.record(record)
        for _, record in source.records
        if (record.source or not is_related)
        and not was_read(reaches[record.source], record.device, record.offset, record.item)
    )
    for batch in in_batches(unread):
        target.keep_records(Entries.of(batch), [None] * len(batch))
        target.records.seal()
    if target.records.next_place > first_place:
        _meet_added_records(target, first_place)
    target.serial, target.ids_reused = max(source.serial, target.serial), source.ids_reused or target.ids_reused
    target.latest_event_ms = max(source.latest_event_ms, target.latest_event_ms)
    target.save()


def _meet_added_records(store: JoinStore, first_place: int) -> None:
    """Have the workers match the snapshot's early labels and open spans again, since their records may have come."""
    for batch in in_batches(store.early):
        store.keep_labels(store.ahead, [load_label(entry.body) for _, entry in batch])
        store.early.remove(np.array([place for place, _ in batch], np.int64))
        store.ahead.seal()
    for span in list(store.spans):
        cursor = span.cursor if span.cursor < span.end else first_place
        store.open_span(Span(span.label, cursor, store.records.next_place, span.records))


def _keep_progress(new: Snapshot, current: Snapshot, partition: int) -> None:
    """In each source, whichever of the two has come further."""
    table, (sources, positions) = new.state(partition), current.progress(partition)
    for source, ours in new.progress(partition)[1].items():
        theirs = positions.get(source, Position())
        positions[source] = latest = Position(*map(max, dataclasses.astuple(ours), dataclasses.astuple(theirs)))
        latest.next_offset, latest.next_item = max((each.next_offset, each.next_item) for each in (ours, theirs))
    table.put(rows.PROGRESS_KEY, dump_progress(sources, positions))
    both = [reach for of in (table, current.state(partition)) for reach in load_reaches(of.get(rows.READ_BEFORE_KEY))]
    table.put(rows.READ_BEFORE_KEY, dump_reaches(distinct(both)))


def _keep_devices(new: Snapshot, current: Snapshot, partition: int) -> None:
    """A device that has come since stays, with nothing learned, so that it is still forgotten if it goes silent."""
    table, live = new.state(partition), current.state(partition)
    for key, row in live.scan(rows.ACTIVITY_PREFIX):
        now, live_recent = load_activity(row)
        then, recent = load_activity(row) if (row := table.get(key)) else (now._replace(labels=0, recent=0), b"")
        if now.seen_ms >= then.seen_ms or new.header.counts:  # No label shapes a history, so the fresher is better.
            recent = with_history_of(recent, live_recent)
        latest = then._replace(records=max(then.records, now.records), seen_ms=max(then.seen_ms, now.seen_ms))
        table.put(key, dump_activity(latest, recent))
    for key, row in itertools.chain(live.scan(rows.SENSORS_PREFIX), live.scan(rows.PROFILES_KEY)):
        table.put(key, row)


def _keep_alarms(new: Snapshot, current: Snapshot, partition: int) -> None:
    """People have been told of the deployment's own, so those are the ones that must close."""
    table, live = new.state(partition), current.state(partition)
    for prefix in rows.WATCH_PREFIX, rows.ALARM_PREFIX:
        new.scratch.clear(state_table(partition), prefix)
        for key, row in live.scan(prefix):
            table.put(key, row)
    table.put(rows.ALARM_BUDGET_KEY, live.get(rows.ALARM_BUDGET_KEY))
    # Which classes have had enough labels is something learned.
    ready = load_rule(row)[1] if (row := table.get(rows.ALARM_RULE_KEY)) else set[str]()
    table.put(rows.ALARM_RULE_KEY, (row := live.get(rows.ALARM_RULE_KEY)) and dump_rule(load_rule(row)[0], ready))
