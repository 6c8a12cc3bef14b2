"""The compose file's services under the demo's load, watched by a real Prometheus."""

import json
import math
import re
import statistics
import subprocess
import sys
import time
import urllib.parse
from collections import Counter, defaultdict

import psutil
import pytest

from support.compose import ROOT, Stack, read_compose
from support.kafka import http_get, wait_for

pytestmark = pytest.mark.deploy
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/collstream.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if "targets" in panel}
SCRAPE_MS = 250
VARIABLES = {"$__rate_interval": "1h", "$__range": "1h", "$span": "1h"}


class Watched:
    def __init__(self, stack):
        self.stack, self.port, self.began = stack, stack.start_prometheus(f"{SCRAPE_MS}ms"), time.time()

    def ask(self, expression, deployment="collstream", over_time=False):
        """Each series' labels and last value, with the variables filled in as Grafana would."""
        for name, value in (VARIABLES | {"$deployment": deployment}).items():
            expression = expression.replace(name, value)
        span = {"start": self.began, "end": time.time(), "step": 1} if over_time else {}
        path = f"/api/v1/query{'_range' * over_time}?{urllib.parse.urlencode({'query': expression} | span)}"
        reply = http_get(self.port, path)
        assert reply, f"Prometheus refused {expression}"
        found = json.loads(reply)["data"]["result"]
        return [(line["metric"], float((line.get("value") or line["values"][-1])[1])) for line in found]

    def total(self, metric, deployment="collstream"):
        return sum(value for _, value in self.ask(f'collstream_{metric}{{job="$deployment"}}', deployment))

    def right_answers(self):
        lines = self.ask('sum by (class) (collstream_scored_total{job="collstream", outcome="right"})')
        return Counter({labels["class"]: value for labels, value in lines})

    def shown(self, title):
        [(labels, value)] = self.ask(PANELS[title]["targets"][0]["expr"])
        return labels, value


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Stack(read_compose(folder, dotenv="COLLSTREAM_ALARM_ON=fault", profile="demo"), folder) as stack:
        stack.start_kafka()
        stack.start_workers("devices", "devices", "iusds", "trainer", "demo-worker")
        replicas = [port for service, port, _ in stack.workers if service == "devices"]

        def served(series):
            pages = [http_get(port, "/metrics") or "" for port in replicas]
            return [float(value) for page in pages for value in re.findall(rf"(?m)^{re.escape(series)} (.+)", page)]

        wait_for("the replicas to share", lambda: served('collstream_leases{agent="devices"}') == [4, 4])

        # Prometheus cannot see what a class counted before its first scrape, so each replica meets both beforehand.
        # That must be over before it starts, or the panels would count some of these labels and not others.
        primer = [(f"primer-{n}", {"features": {}, "label": label}) for n in range(16) for label in ("ok", "fault")]
        stack.site().send(primer)
        wait_for("the first labels", lambda: sum(served("collstream_labels_total")) == len(primer))
        watched = Watched(stack)
        wait_for("the first scrapes", lambda: watched.total("labels_total") == len(primer))
        watched.primed, watched.primed_at = watched.right_answers(), time.time()

        # The demo as it is, and then the same load on the scaled deployment.
        demo = stack.start("demo")
        wait_for("the demo's answers", lambda: watched.total("records_total", "collstream-demo"))
        assert watched.total("records_total") == len(primer)
        demo.stop()
        load = stack.start("demo", "--name=collstream")
        forest = 'collstream_model_age_seconds{job="collstream", kind="forest"}'
        wait_for("a forest and labels", lambda: watched.ask(forest) and watched.total("labels_total") > 4000, 600)
        load.stop()
        assert load.process.returncode == 0, load.log.read_text()
        yield watched


@pytest.fixture(scope="module")
def recount(watched):
    """Right and all answers to the demo's labelled records, for each class, from the topics alone."""
    site = watched.stack.site()
    records, primed, waiting, truths = 0, 0, defaultdict(set), {}
    for message in site.read("records"):
        device, value = message.key(), message.value()
        if value is None:
            waiting[device].clear()
        elif device.startswith(b"primer"):
            primed += 1
        elif value.endswith(b"}"):  # The demo cuts a few short.
            body = json.loads(value)
            if "features" in body:
                records += 1
                waiting[device].add(body["id"])
            elif body["id"] in waiting[device]:
                truths[device, body["id"]] = body["label"]
    counts = primed + records, primed + len(truths)
    wait_for("every message", lambda: (watched.total("records_total"), watched.total("labels_total")) == counts)
    answers = [(message.key(), json.loads(message.value())) for message in site.read("predictions")]
    given = {(device, body["id"]): body["label"] for device, body in answers}
    return Counter(label for record, label in truths.items() if given[record] == label), Counter(truths.values())


def test_the_scores_shown_match_a_recount(watched, recount):
    right, scored = recount
    assert watched.right_answers() - watched.primed == right
    recalls = {label: right[label] / scored[label] for label in scored}

    def about(share):  # Prometheus stretches each increase by up to one scrape interval.
        return pytest.approx(share, rel=SCRAPE_MS / 1000 / (time.time() - watched.primed_at))

    assert watched.shown("Accuracy") == ({}, about(right.total() / scored.total()))
    assert watched.shown("Balanced accuracy") == ({}, about(statistics.fmean(recalls.values())))
    assert watched.shown("Rare-class recall") == ({"class": "fault"}, about(recalls["fault"]))


def test_memory_is_that_of_all_the_deployments_workers(watched, recount):
    workers = [child for service, _, child in watched.stack.workers if service != "demo-worker"]
    resident_bytes = sum(psutil.Process(child.process.pid).memory_info().rss for child in workers)
    assert watched.shown("Memory") == ({}, pytest.approx(resident_bytes, rel=0.1))


@pytest.mark.parametrize("title", PANELS)
def test_every_query_returns_data(watched, title):
    for target in PANELS[title]["targets"]:
        lines = watched.ask(target["expr"], over_time=target["range"])
        assert lines, target["expr"]
        for labels, value in lines:
            assert math.isfinite(value)
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= labels.keys()


def test_the_dashboard_offers_both_deployments_the_busier_first(watched):
    [variable] = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
    lines = watched.ask(re.fullmatch(r"query_result\((.+)\)", variable["query"])[1])
    assert [labels["job"] for labels, _ in lines] == ["collstream", "collstream-demo"]


def test_only_the_demos_bad_messages_raise_an_alert(watched, recount):
    def rules():
        groups = json.loads(http_get(watched.port, "/api/v1/rules"))["data"]["groups"]
        return [rule for group in groups for rule in group["rules"]]

    assert [rule["name"] for rule in rules() if rule["health"] == "err"] == []
    firing = wait_for("an alert", lambda: watched.ask('ALERTS{alertstate="firing"}', over_time=True))
    assert {labels["alertname"] for labels, _ in firing} == {"DeadLetters"}


def test_replicas_pass_their_health_check_in_folders_of_their_own(watched):
    stack = watched.stack
    assert {"devices-0", "devices-1"} <= {path.name for path in (stack.folder / "collstream/collstream").iterdir()}
    for service, port, _ in stack.workers:
        _, python, *arguments = stack.services[service]["healthcheck"]["test"]
        assert python == "python"
        assert subprocess.run([sys.executable, *(a.replace("9464", str(port)) for a in arguments)]).returncode == 0
