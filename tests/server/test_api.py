import json
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from collstream.cli.local.broker import Broker, free_port
from support.kafka import Site, running, wait_for
from support.serving import Server, teach, wear
from support.workers import metric, restart, stop_cleanly

ODD = "../a b/%2F?#\n风扇"


@pytest.fixture(scope="module")
def plant(broker, tmp_path_factory):
    """Its worker has a time field that its server has not been told of."""
    with Site(broker.address, tmp_path_factory.mktemp("plant"), alarm_on="worn") as site:
        site.server, site.worker = Server(site), site.add_worker(time_field="at")
        teach(site, site.server)
        yield site


def published(site, kind):
    return [json.loads(message.value()) for message in site.read(kind)]


def test_each_of_many_requests_to_two_servers_gets_its_own_prediction(plant):
    servers = plant.server, Server(plant)

    def post(number):
        record = {"device": f"busy-{number % 3}", "id": number, "features": {"heat": 70, "odd": float("nan")}}
        return servers[number % 2].post("/v1/records", record)

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(post, range(100)))
    assert [answer["id"] for answer in answers] == list(range(100))
    predictions = published(plant, "predictions")
    assert all(answer in predictions for answer in answers)


def test_a_list_is_answered_in_order_and_a_workers_refusal_comes_back(plant):
    records = [{"device": number, "id": number, "features": {}} for number in range(5)]
    records[3]["at"] = "teatime"
    answers = plant.server.post("/v1/records", records)
    assert [answer.get("id") for answer in answers] == [0, 1, 2, None, 4] and "'teatime'" in answers[3]["error"]
    refused = plant.server.call("POST", "/v1/records", records[3])
    assert (refused.status, refused.body["stored"]) == (400, True) and "'teatime'" in refused.body["error"]
    assert plant.server.post("/v1/records", []) == []


def test_a_label_is_learned_and_a_device_is_what_inspect_gives(plant):
    server, path = plant.server, f"/v1/devices/{urllib.parse.quote(ODD, safe='')}"
    assert server.call("GET", path).status == 404
    server.post("/v1/records", {"device": ODD, "id": "r-1", "features": {"heat": 70}})
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # As `curl -d` sends it.
    place = server.call("POST", "/v1/labels", {"device": ODD, "id": "r-1", "label": "ok"}, **form).body
    [stored] = [
        m for m in plant.read("records") if (m.partition(), m.offset()) == (place["partition"], place["offset"])
    ]
    assert (stored.key().decode(), json.loads(stored.value())) == (ODD, {"id": "r-1", "label": "ok"})
    wait_for("the label", lambda: server.get(path)["labels"] == 1)
    wait_for(
        "inspect to agree", lambda: json.loads(plant.run("inspect", ODD, "--json").stdout or "0") == server.get(path)
    )
    assert [found["device"] for found in server.get("/v1/devices?prefix=../A")["devices"]] == [ODD]


def test_alarms_come_in_pages_and_a_new_server_finds_them_with_their_verdicts(plant):
    server, devices = plant.server, [f"paged-{number}" for number in range(3)]
    for device in devices:
        wear(server, device, well=2)
    wait_for("three alarms", lambda: server.get("/v1/alarms")["total"] == 3)
    first = server.get("/v1/alarms?limit=2")
    second = server.get(f"/v1/alarms?limit=2&after={first['next']}")
    alarms = first["alarms"] + second["alarms"]
    assert [alarm["device"] for alarm in alarms] == devices[::-1] and second["next"] is None
    assert all(alarm in published(plant, "alarms") for alarm in alarms)

    path = f"/v1/alarms/{alarms[0]['alarm']}/verdict"
    assert server.call("DELETE", path).status == 409
    assert server.call("PUT", path, {"verdict": "maybe"}).status == 400
    assert server.call("PUT", "/v1/alarms/none/verdict", {"verdict": "confirmed"}).status == 404
    verdict = server.call("PUT", path, {"verdict": "confirmed"}).body
    assert (verdict["label"], verdict["teaches"]) == ("worn", True)
    wait_for("the labels", lambda: server.get(f"/v1/recent?device={devices[2]}")["labels"] == [None] * 2 + ["worn"] * 8)
    assert Server(plant).get("/v1/alarms")["alarms"] == [alarms[0] | {"verdict": verdict}, *alarms[1:]]

    plant.send((device, None) for device in devices)
    wait_for("them to close", lambda: not server.get("/v1/alarms")["alarms"])
    closed = wait_for("one's end", lambda: server.get(f"/v1/alarms?state=closed&device={devices[2]}")["alarms"])
    assert [(alarm["cause"], alarm["verdict"]) for alarm in closed] == [("forgotten", verdict)]


def test_silent_workers_give_a_504_and_the_stored_record_is_answered_once_later(plant):
    server, record = Server(plant, serve_timeout_seconds=3), {"device": "late", "id": "once", "features": {}}
    server.get("/v1/alarms")
    stop_cleanly(plant.worker)
    silent = server.call("POST", "/v1/records", record)
    assert (silent.status, silent.body["stored"]) == (504, True) and "was stored" in silent.body["error"]
    assert server.call("GET", "/v1/devices/late").status == 504
    assert server.call("GET", "/v1/alarms").status == 200
    restart(plant.worker)
    assert plant.server.post("/v1/records", record)["id"] == "once"
    assert plant.server.get("/v1/devices/late")["records"] == 1 == metric(plant.worker, "records_repeated_total")


def test_it_takes_records_before_any_worker_has_run_and_outlives_a_reset(site):
    server, record = Server(site), {"device": "pump", "features": {}}
    for _ in range(2):
        assert server.get("/v1/alarms")["alarms"] == []
        early = wait_for("a 504", lambda: (found := server.call("POST", "/v1/records", record)).status == 504 and found)
        assert early.body["stored"] is True and "no worker" in early.body["error"]
        worker = site.add_worker("devices")
        server.post("/v1/records", record)
        assert server.get("/v1/devices/pump")["records"] == 2
        stop_cleanly(worker)
        assert site.run("reset", "--yes", data_dir=site.folder).returncode == 0
        time.sleep(3)  # A query that is sent before it has looked at the topics again waits out its whole timeout.
        wait_for("it to notice", lambda: "has run" in server.call("GET", "/v1/status").body["error"])


@pytest.mark.faults
def test_it_never_claims_what_a_lost_broker_did_not_confirm_and_recovers_with_it(tmp_path):
    broker, record = Broker(tmp_path, free_port()), {"device": "pump", "features": {}}
    with running(broker), Site(broker.address, tmp_path) as site:
        site.add_worker("devices")
        server = Server(site, serve_timeout_seconds=8)
        wait_for("an answer", lambda: server.call("POST", "/v1/records", record).status == 200)
        broker.kill()
        lost = server.call("POST", "/v1/records", record)
        assert (lost.status, lost.body["stored"]) in [(504, None), (503, False)]
        wait_for("a quick refusal", lambda: server.call("GET", "/v1/alarms").status == 503)
        assert server.call("POST", "/v1/labels", {"device": "pump", "id": 1, "label": "ok"}).body["stored"] is False
        broker.start()
        wait_for("an answer again", lambda: server.call("POST", "/v1/records", record).status == 200, 300)
        assert server.get("/v1/alarms")["alarms"] == [] and "Traceback" not in server.log.read_text()
