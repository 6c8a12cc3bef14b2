"""Alarms through real Kafka and real workers, whose checkpoints fail at every step."""

import json
import random
import shutil
import threading
from collections import Counter

import pytest

from support.alarms import still_open
from support.failing import COMMAND, STEPS
from support.kafka import wait_for
from support.workers import metric

START, DAY = 1_700_000_000, 86_400
FINE, HOT = 60, 120


def reading(device, id_, heat, time=START, label=None):
    return device, {"id": id_, "time": time, "features": {"heat": heat}, "label": label}


def teach(site):
    """Until the fleet's models are sure of a device that they have never seen."""
    rng = random.Random(0)
    for turn in range(20):
        faults = [rng.random() < 0.2 for _ in range(1000)]
        site.send(
            reading(f"teacher-{n}", turn, rng.gauss(HOT if fault else FINE, 3), 0, "fault" if fault else "ok")
            for n, fault in enumerate(faults)
        )
        wait_for("the lesson", lambda turn=turn: len(site.read("predictions")) >= 1004 * turn + 1000)
        site.send(reading(f"teacher-probe-{turn}-{n}", "probe", HOT, 0) for n in range(4))
        wait_for("the probes", lambda turn=turn: len(site.read("predictions")) >= 1004 * (turn + 1))
        probes = [json.loads(m.value()) for m in site.read("predictions") if b"probe-%d-" % turn in m.key()]
        if min(probe["probabilities"].get("fault", 0) for probe in probes) > 0.97:
            return
    raise AssertionError("the fleet did not learn")


def alarms(site):
    found = [json.loads(message.value()) for message in site.read("alarms")]
    return [alarm for alarm in found if not alarm["device"].startswith("teacher")]


def open_alarms(site):
    latest = {message.key().decode(): message.value() for message in site.read("open-alarms")}
    return {device: json.loads(value) for device, value in latest.items() if value and "teacher" not in device}


class Incidents(threading.Thread):
    """Within `with`, new devices keep overheating. In turn they stay so, recover, are dismissed or are forgotten."""

    def __init__(self, site):
        super().__init__(daemon=True)
        self.site, self.expected, self._stopping = site, {}, threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()

    def run(self):
        producer, topic, later = self.site.producer(), self.site.topic("records"), []
        while later or not self._stopping.is_set():
            now, later = later, []
            for cause in () if self._stopping.wait(0.3) else (None, "recovered", "dismissed", "forgotten"):
                device = f"pump-{len(self.expected)}"
                self.expected[device] = ["open", *filter(None, [cause])]
                now += [reading(device, n, HOT, START + n) for n in range(3)]
                later += {
                    "recovered": [reading(device, n, FINE, START + n) for n in range(3, 40)],
                    "dismissed": [(device, {"id": 2, "label": "ok"}), reading(device, 3, HOT, START + 3)],
                    "forgotten": [(device, None)],
                }.get(cause, [])
            for device, body in now:
                producer.produce(topic, body and json.dumps(body), device)
            producer.flush(60)

    def check(self):
        wait_for("every alarm", lambda: len(alarms(self.site)) >= sum(map(len, self.expected.values())), every=1)
        found, stories = alarms(self.site), {}
        for alarm in found:
            stories.setdefault(alarm["device"], []).append(alarm.get("cause", "open"))
        assert stories == self.expected
        assert open_alarms(self.site) == still_open(found) != {}


@pytest.fixture
def site(site):
    # Labels are held, so that those which dismiss alarms do not change what the fleet has been taught.
    site.settings |= {"time_field": "time", "assume_label": "ok", "checkpoint_seconds": 0.3, "session_seconds": 6}
    worker = site.add_worker(data_dir=site.folder / "data", assume_label="")
    teach(site)
    worker.stop()
    return site


def test_an_error_at_each_step_loses_repeats_and_leaves_open_no_alarm(site):
    plan = [f"devices:{step}:error" for step in STEPS]
    with Incidents(site) as incidents:
        worker = site.add_worker(command=COMMAND, failures=",".join(plan))
        wait_for("every failure", lambda: metric(worker, "checkpoints_total", outcome="failed") >= len(plan), 300, 1)
    incidents.check()
    worker.stop()

    # An alarm does not wait for the timer.
    worker = site.add_worker(checkpoint_seconds=600)
    site.send([reading("prompt", 0, HOT)])
    wait_for("an early checkpoint", lambda: "prompt" in open_alarms(site), 60)
    assert metric(worker, "open_alarms") == len(open_alarms(site))


@pytest.mark.faults
def test_a_kill_at_each_step_loses_repeats_and_leaves_open_no_alarm(site):
    data_dir = site.folder / "data"
    with Incidents(site) as incidents:
        for step in STEPS:
            order = f"devices:{step}:kill"
            worker = site.add_worker(command=COMMAND, wait=False, failures=order, data_dir=data_dir)
            wait_for(order, lambda worker=worker: not worker.alive, 600)
            assert f"failed at {order}" in worker.log.read_text()
            if step == "commit":
                shutil.rmtree(data_dir)
        survivor, victim = site.add_worker(data_dir=data_dir), site.add_worker()
        wait_for("alarms from both workers", lambda: metric(victim, "alarms_opened_total"))
        victim.kill()
    incidents.check()
    assert survivor.alive


@pytest.mark.faults
def test_two_workers_keep_to_one_budget_for_each_day_of_a_backlog_though_one_is_killed(site):
    def storm(turn):
        site.send(reading(f"pump-{day}-{n}", turn, HOT, START + day * DAY) for day in range(3) for n in range(40))
        total = lambda: sum(count for device, (count, _) in site.counts().items() if device.startswith("pump"))  # noqa: E731
        wait_for("a checkpoint", lambda: total() == 120 * (turn + 1), every=1)
        return list(Counter(alarm["time"][:10] for alarm in alarms(site)).values())

    workers = [site.add_worker(alarms_per_day=10) for _ in range(2)]
    wait_for("a partition each", lambda: all(metric(worker, "leases", agent="devices") == 1 for worker in workers))
    assert [5 < count <= 10 for count in storm(0)] == [True] * 3
    workers[0].kill()
    assert storm(1) == storm(2) == [10] * 3
