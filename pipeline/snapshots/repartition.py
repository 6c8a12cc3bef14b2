"""Sharing a snapshot's devices out among another number of partitions."""

import copy
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...learning.fleet.peer_candidates import MAX_PUBLISHED_PEERS
from ...learning.partition.model import PartitionModel
from ...serializers.alarms import MAX_BUDGET_DAYS, Day, dump_rule, dump_spending, load_rule, load_spending
from ...serializers.devices import dump_partition_model
from ...serializers.labels import Label, Mark, Span, load_label
from ...serializers.models import dump_model
from ...serializers.progress import Position, dump_progress
from ...serializers.resumption import Reach, dump_reaches, load_reaches
from ...serializers.snapshots import EXAMPLES, IUSDS, MODELS, OFFSETS, TRAINER, TRAINING
from ...serializers.waiting import Entries, Entry
from ..backtest.storage import Scratch
from ..devices import rows
from ..devices.model_cache import owner_of, peer_key
from ..join.buffer import JoinBuffer
from ..join.deferred import as_change
from ..join.store import JoinStore
from ..partitioning import partition_of
from .moving import Mover, T, in_batches
from .snapshot import Snapshot

_CACHED_RECORDS = 4096


def repartitioned(old: Snapshot, partitions: int) -> Snapshot:
    if partitions == old.header.partitions:
        return old
    whole = old.scratch.rows(MODELS, IUSDS, TRAINER, EXAMPLES, TRAINING, OFFSETS)
    kept = (row for row in whole if row[0] != MODELS or owner_of(row[1]) is None)
    new = Snapshot(old.header._replace(partitions=partitions), Scratch(kept))
    models = list(map(old.model, old.partitions))
    merged = _merged_model(old, models)
    movers = [Mover(model.classes, merged) for model in models]
    _write_models(new, merged, models)
    _move_devices(old, new, movers)
    _move_waiting(old, new, movers)
    _move_progress(old, new)
    _move_alarm_figures(old, new)
    return new


def _merged_model(old: Snapshot, models: list[PartitionModel]) -> PartitionModel:
    """What every new partition starts from: the state of the one with most labels, and the classes of all."""
    largest = max(models, key=lambda model: model.state.class_counts.sum())
    state = copy.deepcopy(largest.state._replace(published_peers={}, changed_peers=set()))
    for classes in (model.classes for model in models if model is not largest):
        doubtful = classes.doubtful()
        state.classes.adopt([name for n, name in enumerate(classes.names) if n not in doubtful], make_room=False)
    counts = np.zeros(len(state.classes.names), np.float32)
    for model in models:
        for name, count in zip(model.classes.names, model.state.class_counts.tolist(), strict=True):
            if (number := state.classes.number_of(name)) >= 0:
                counts[number] += count / len(models)
    return PartitionModel(old.options.learning, 0, state._replace(class_counts=counts), old.shared)


def _write_models(new: Snapshot, merged: PartitionModel, models: list[PartitionModel]) -> None:
    """A published peer goes with its device, as far as there is room."""
    peers = [peer for model in models for peer in model.state.published_peers.values() if peer.model.classes]
    by_partition = defaultdict(list)
    for peer in sorted(peers, key=lambda peer: peer.loss):
        by_partition[partition_of(peer.model.device, new.header.partitions)].append(peer)
    published = merged.state.published_peers
    for partition in new.partitions:
        published.clear()
        published.update(enumerate(by_partition[partition][:MAX_PUBLISHED_PEERS]))
        new.state(partition).put(rows.PARTITION_MODEL_KEY, dump_partition_model(merged))
        for number, peer in published.items():
            new.scratch.table(MODELS).put(peer_key(partition, number), dump_model(peer.model))


def _move_devices(old: Snapshot, new: Snapshot, movers: list[Mover]) -> None:
    for partition, mover in enumerate(movers):
        table = old.state(partition)
        for key, activity in table.scan(rows.ACTIVITY_PREFIX):
            name = key.removeprefix(rows.ACTIVITY_PREFIX)
            device, learned_key = name.decode(errors="replace"), rows.LEARNED_PREFIX + name
            activity, learned = mover.device(device, activity, table.get(learned_key))
            target = new.state(partition_of(device, new.header.partitions))
            target.put(key, activity)
            target.put(learned_key, learned)
    for prefix in rows.PORTABLE_PREFIXES:
        for device, row in old.rows(prefix):
            new.state(partition_of(device, new.header.partitions)).put(prefix + device.encode(), row)


def _move_waiting(old: Snapshot, new: Snapshot, movers: list[Mover]) -> None:
    sources, targets = list(map(old.join, old.partitions)), list(map(new.join, new.partitions))
    # Each partition counts its own labels, and the counts must not meet.
    bases = [0, *itertools.accumulate(source.serial + 1 for source in sources)]

    def records(source: JoinStore, mover: Mover, base: int) -> Iterator[tuple[Entry, Mark | None]]:
        for count, (place, record) in enumerate(source.records):
            if mark := source.marks.get(place):
                mark.serial += base
            yield mover.record(record), mark
            if not count % _CACHED_RECORDS:
                source.marks.save()  # Which empties its cache.

    in_time_order = heapq.merge(*map(records, sources, movers, bases), key=lambda pair: pair[0].time_ms)
    for target, share in _shares(in_time_order, lambda pair: pair[0].device, targets):
        target.keep_records(Entries.of([record for record, _ in share]), [mark for _, mark in share])
    for source, mover, base in zip(sources, movers, bases, strict=False):
        _move_labels(source, targets, mover, base)
    for target in targets:
        target.serial, target.ids_reused = bases[-1], any(source.ids_reused for source in sources)
        target.latest_event_ms = max(source.latest_event_ms for source in sources)
        target.save()


def _move_labels(source: JoinStore, targets: list[JoinStore], mover: Mover, base: int) -> None:
    def labels(buffer: JoinBuffer) -> Iterator[Label]:
        for _, entry in buffer:
            label = load_label(entry.body)
            label.serial += base
            yield label

    for target, share in _shares(labels(source.early), lambda label: label.device, targets):
        target.keep_labels(target.early, share)
    for target, share in _shares(labels(source.ahead), lambda label: label.device, targets):
        target.keep_labels(target.ahead, share)
    for span in source.spans:
        span.label.serial += base
        target = targets[partition_of(span.label.device, len(targets))]
        # One that was under way starts over, which changes nothing in the records that it has labelled.
        target.open_span(Span(span.label, 0, target.records.next_place * (span.cursor < span.end), span.records))
    deferred = (as_change(entry) for _, entry in source.deferred.buffer)
    for target, share in _shares(deferred, lambda change: change.record.device, targets):
        target.deferred.append([change._replace(record=mover.record(change.record)) for change in share])


def _shares(
    items: Iterable[T], device_of: Callable[[T], str], targets: list[JoinStore]
) -> Iterator[tuple[JoinStore, list[T]]]:
    """Each partition's items, a batch at a time. It is saved after each."""
    for batch in in_batches(items):
        shares = defaultdict[JoinStore, list[T]](list)
        for item in batch:
            shares[targets[partition_of(device_of(item), len(targets))]].append(item)
        for target, share in shares.items():
            yield target, share
            target.save()


def _move_progress(old: Snapshot, new: Snapshot) -> None:
    """A new partition starts where the slowest old one was, and skips by device what the others had read beyond."""
    progress = [old.progress(partition)[1] for partition in old.partitions]
    earlier = {old.state(partition).get(rows.READ_BEFORE_KEY) for partition in old.partitions}
    reaches, positions = [reach for row in earlier for reach in load_reaches(row)], {}
    for source in sorted({source for known in progress for source in known}):
        found = [known.get(source, Position()) for known in progress]
        places = [(position.next_offset, position.next_item) for position in found]
        positions[source] = Position(
            next_offset=min(places)[0],
            next_item=min(places)[1],
            reached_ms=min(position.reached_ms for position in found),
            unlabelled_until_ms=max(position.unlabelled_until_ms for position in found),
            label_ms=max(position.label_ms for position in found),
        )
        if min(places) != max(places):
            reaches.append(Reach(source, np.array(places, np.int64)))
    for partition in new.partitions:
        new.state(partition).put(rows.PROGRESS_KEY, dump_progress([], positions))
        new.state(partition).put(rows.READ_BEFORE_KEY, dump_reaches(distinct(reaches)))


def distinct(reaches: list[Reach]) -> list[Reach]:
    return list({(reach.source, reach.positions.tobytes()): reach for reach in reaches}.values())


def _move_alarm_figures(old: Snapshot, new: Snapshot) -> None:
    """Every partition gets the rule. The budget is the sum of the partitions' spending, so the first gets all that."""
    if rules := [load_rule(row) for n in old.partitions if (row := old.state(n).get(rows.ALARM_RULE_KEY))]:
        rule = dump_rule(rules[0][0], set[str]().union(*(ready for _, ready in rules)))
        for partition in new.partitions:
            new.state(partition).put(rows.ALARM_RULE_KEY, rule)
    days: dict[int, Day] = {}
    for row in filter(None, (old.state(n).get(rows.ALARM_BUDGET_KEY) for n in old.partitions)):
        for number, day in load_spending(row).items():
            before = days.get(number, Day(0, 0, 0))
            days[number] = Day(before.opened + day.opened, before.wanted + day.wanted, day.threshold)
    if days:
        new.state(0).put(rows.ALARM_BUDGET_KEY, dump_spending(dict(sorted(days.items())[-MAX_BUDGET_DAYS:])))
