"""The join against a plain reference, with repeats, corrections, spans, backlogs and restarts at any point."""

import random
from collections import Counter

import pytest

from collstream.pipeline.stages.router import Router
from support.stages import LABELS, RECORDS, START, Bench

WAIT, EARLY = 200, 20  # In steps.


def reference(messages, patience, assumed):
    """Each record's last label, by its offset. `messages` are (step, device, body), in the order of their steps.

    A label that has no record yet waits for `patience` and EARLY steps more.
    """
    records, early, spans, offset = [], [], [], -1
    for now, device, body in messages:
        waiting = [r for r in records if r["device"] == device and now - r["step"] <= WAIT]
        name, text = body.get("id"), body.get("label")
        if "features" in body:
            offset += 1
            copies = [r for r in waiting if name is not None and (r["id"], r["features"]) == (name, body["features"])]
            if not copies:
                records.append(new := body | {"device": device, "step": now, "offset": offset, "carried": None})
                mine = [x for x in early if x["for"] == (device, name)]
                early = [x for x in early if x not in mine]
                mine += [x for x in spans if x["for"] == device and x["first"] <= now <= x["last"]]
                in_time = sorted((x["step"], x["text"]) for x in mine if now <= x["until"] + EARLY)
                new["label"] = in_time[-1][1] if in_time else None
            if text is not None and text != (record := (copies or records)[-1])["carried"]:
                record["label"] = record["carried"] = text
        elif name is not None:
            if named := [r for r in waiting if r["id"] == name]:
                named[-1]["label"] = text
            else:
                early.append({"for": (device, name), "step": now, "text": text, "until": now + patience})
        else:
            first, last = body["steps"]
            for record in waiting:
                record["label"] = text if first <= record["step"] <= last else record["label"]
            until = max(now + patience, min(last, now + WAIT))
            spans.append({"for": device, "step": now, "text": text, "first": first, "last": last, "until": until})
    return {r["offset"]: r["label"] or assumed for r in records if r["label"] or assumed}, len(records)


def story(rng, seconds):
    """Few ids and few readings, so that ids are taken over and records are repeated all the time."""
    messages = [(step, "pump", {"id": 0, "features": {"heat": -step}}) for step in (1, 2)]
    for step in range(100, 1200):
        device, name, text = rng.choice(["pump", "fan"]), rng.randrange(25), rng.choice(["ok", "worn", "leak", None])
        said = {"label": text} if text else {"withdraw": True}
        if (kind := rng.random()) < 0.6:
            carried = {"label": text} if rng.random() < 0.2 else {}
            body = {"id": name if rng.random() < 0.9 else None, "features": {"heat": rng.randrange(3)}} | carried
        elif kind < 0.95:
            body = {"id": name} | said
        else:
            last = (first := step + rng.randrange(-250, 30)) + rng.randrange(80)
            body = {"from": START + first * seconds, "to": START + last * seconds, "steps": (first, last)} | said
        messages.append((step, device, body))
    return messages


@pytest.mark.parametrize("seed", range(24))
def test_the_join_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    seconds, assumed, backlog = rng.choice([1, 1000]), rng.choice(["", "ok"]), rng.random() < 0.5
    messages = story(rng, seconds)
    bench = Bench(
        (RECORDS, LABELS), wait_seconds=WAIT * seconds, early_label_seconds=EARLY * seconds, assume_label=assumed
    )
    packets = {RECORDS: [], LABELS: []}
    for step, device, body in messages:
        source, now = RECORDS if "features" in body else LABELS, (10_000 if backlog else step) * seconds
        packets[source] += bench.route([(step * seconds, device, body)], source, now)[0].values
    bench.router = Router(bench.options.layout, 1, bench.counters)  # One that does not know how the story ends.
    for _ in range(2):  # The partition learns that ids are used again.
        bench.process([packets[RECORDS].pop(0)])
    lean = rng.choice([0.02, 0.5, 0.98])
    while unread := [source for source in packets if packets[source]]:
        source, count = unread[0] if rng.random() < lean else unread[-1], rng.choice([1, 5, 80])
        bench.process(packets[source][:count])
        del packets[source][: count - (rng.random() < 0.1)]  # The router may repeat itself.
        if not packets[source]:
            bench.idle(20_000 * seconds, [source])
        if rng.random() < 0.2:
            bench.restart()
    bench.idle(20_000 * seconds)

    labels, records = reference(messages, WAIT if backlog else 0, assumed or None)
    assert bench.labels == labels
    assert len(bench.predictions) == sum("features" in body for _, _, body in messages)
    assert [sum(column) for column in zip(*bench.counts().values(), strict=True)] == [records, len(labels)]
    scored = Counter()
    for (name, label, *_), count in ((key, n) for key, n in bench.counters.items() if key[0].startswith("score")):
        scored[label] += count if name == "scored_total" else -count
    assert +scored == Counter(labels.values())
    assert [key for key, _ in bench.scratch.table("waiting").scan(b"")] == [b"J"]
