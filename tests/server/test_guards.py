import http.client
import re
import socket
import stat

import pytest
from openapi_spec_validator import validate

from collstream.cli.local.broker import HOST, free_port
from collstream.serializers.layout import Layout
from collstream.server import guards
from collstream.server.app import Api
from collstream.server.link import Link
from support.kafka import Site, wait_for
from support.serving import SPEC, Server

RECORD = {"device": "pump", "features": {"heat": 1}}
ROUTES = [(method.upper(), re.sub("{.*}", "x", path)) for path, methods in SPEC["paths"].items() for method in methods]


@pytest.fixture(scope="module")
def nowhere(tmp_path_factory):
    """A deployment whose Kafka is away."""
    with Site(f"{HOST}:{free_port()}", tmp_path_factory.mktemp("nowhere")) as site:
        yield site


@pytest.fixture(scope="module")
def server(nowhere):
    return Server(nowhere)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "127.9.9.9", "[::1]:8080"])
def test_loopback_names_need_no_ceremony(server, host):
    assert server.call("GET", "/", Host=host).status == 200


@pytest.mark.parametrize(
    "host", ["other.test", "localhost.other.test:8080", "127.0.0.1.other.test", "[::2]", "a@localhost", ""]
)
def test_a_name_rebound_to_loopback_gets_nothing(server, host):
    browser = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert {server.call(*route, **browser).status for route in [("GET", "/"), *ROUTES]} == {403}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_other_sites_can_neither_post_nor_read(server, headers):
    for route in [*ROUTES, ("OPTIONS", "/v1/records")]:
        response = server.call(*route, **headers)
        assert response.status == 403 and not any("access-control" in name.lower() for name in response.headers)


def test_other_sites_can_link_to_the_console_and_not_frame_it(server):
    page = server.call("GET", "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert page.status == 200 and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert server.call("GET", "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="iframe").status == 403
    assert server.call("GET", "/static/..%2Fapp.py").status == 404


def test_a_token_once_set_is_always_required(nowhere):
    server = Server(nowhere, serve_token="s3cret")
    for given in (
        {},
        {"Authorization": "Bearer s3cre"},
        {"Authorization": "Basic s3cret"},
        {"Authorization": "Bearer é"},
    ):
        for method, path in [("GET", "/"), ("GET", "/openapi.json"), ("GET", "/nothing"), *ROUTES]:
            response = server.call(method, f"{path}?token=s3cret", **given)
            assert response.status == 401 and response.headers["WWW-Authenticate"].startswith("Bearer")
    right = {"Authorization": "bearer s3cret", "Host": "plant.test"}
    assert server.call("GET", "/openapi.json", **right).body["security"] == [{"token": []}]
    assert server.call("POST", "/v1/records", RECORD, Origin="http://other.test", **right).status == 403
    assert "s3cret" not in server.log.read_text()


def test_a_generated_token_is_private_and_kept(nowhere, tmp_path):
    first, second = (Server(nowhere, "--generate-token", tmp_path / "token") for _ in range(2))
    [file] = tmp_path.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and len(token := file.read_text().strip()) > 40
    assert first.url.endswith(f"/#token={token}") and first.call("GET", "/").status == 401
    assert second.call("GET", "/", Authorization=f"Bearer {token}").status == 200


def test_it_listens_nowhere_else_without_a_token(nowhere):
    assert not any(map(guards.is_loopback, ["", "::", "0.0.0.0", "192.0.2.1", "localhost.test"]))
    with socket.create_server((HOST, 0)) as taken:  # So that it could not listen even if it tried.
        refused, busy = (
            nowhere.run("serve", "--host", host, "--port", taken.getsockname()[1]) for host in ("0.0.0.0", HOST)
        )
    assert refused.returncode == 1 and re.fullmatch("collstream: .* set COLLSTREAM_SERVE_TOKEN first\n", refused.stderr)
    assert busy.returncode == 1 and re.fullmatch("collstream: cannot listen .* in use; .*\n", busy.stderr)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("records", "", 400, "empty"),
        ("records", "{heat", 400, "not JSON"),
        ("records", "[" * 5000, 400, "nested"),
        ("records", "7", 400, "not a JSON object"),
        ("records", {"features": {}}, 400, "device is missing"),
        ("records", RECORD | {"device": "x" * 257}, 400, "device is longer"),
        ("records", RECORD | {"features": 3}, 400, "features must be an object"),
        ("records", RECORD | {"features": {"v": [1] * 5000}}, 400, "over 4096"),
        ("records", {"device": "pump", "id": 1, "label": "ok"}, 400, "/v1/labels"),
        ("records", [RECORD, RECORD | {"id": []}], 400, "item 1: id"),
        ("records", [RECORD] * 1001, 413, "1,000"),
        ("labels", RECORD | {"label": "ok"}, 400, "/v1/records"),
        ("labels", {"device": "pump", "label": "ok"}, 400, "needs id"),
        ("labels", {"device": "pump", "label": "ok", "from": "2026-03-04", "to": "2026-03-01"}, 400, "later than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_message_is_refused_with_its_cause(server, path, body, status, words):
    response = server.call("POST", f"/v1/{path}", body)
    assert (response.status, response.body["stored"]) == (status, False) and words in response.body["error"]


@pytest.mark.parametrize(
    "query", ["alarms?limit=0", "alarms?after=x", "alarms?state=all", "recent", "recent?device=a&last=1e9"]
)
def test_a_wrong_parameter_is_named(server, query):
    response = server.call("GET", f"/v1/{query}")
    assert response.status == 400 and re.match("limit|after|state|device|last", response.body["error"])


def test_a_body_is_bounded_whether_or_not_it_tells_its_size(server):
    assert server.call("POST", "/v1/records", Content_Length="1000001").status == 413
    assert server.call("POST", "/v1/records", iter([b" " * 400_000] * 3)).status == 413


def test_requests_in_flight_are_bounded_and_a_stalled_one_is_let_go(nowhere):
    server, stalled = Server(nowhere), []
    for _ in range(guards.MAX_BYTES_IN_FLIGHT // 1_000_000 + 1):
        stalled.append(connection := http.client.HTTPConnection(HOST, server.port))
        connection.request("POST", "/v1/records", headers={"Content-Length": "1000000"})
    refused = wait_for(
        "a refusal", lambda: (r := server.call("POST", "/v1/records", " " * 200_000)).status == 429 and r
    )
    assert refused.headers["Retry-After"] and refused.body["stored"] is False
    for connection in stalled:
        connection.close()
    wait_for("room", lambda: server.call("POST", "/v1/records", " " * 200_000).status == 400)
    assert "Traceback" not in server.log.read_text()
    assert Server(nowhere, serve_timeout_seconds=0.1).call("POST", "/v1/labels", Content_Length="9").status == 408


def test_without_kafka_it_says_so_and_stops_cleanly(nowhere):
    server = Server(nowhere)
    for response in server.call("POST", "/v1/records", RECORD), server.call("GET", "/v1/alarms"):
        assert (response.status, response.body["stored"]) == (503, False)
        assert nowhere.settings["brokers"] in response.body["error"]
    server.stop()
    assert server.process.returncode == 0


def test_the_description_is_valid_and_has_every_route(server, nowhere):
    validate(published := server.get("/openapi.json"))
    routes = Api(Link(nowhere.connection, nowhere.deployment, 1), Layout(), "").application().router.routes()
    served = {(route.method.lower(), route.resource.canonical) for route in routes if route.method != "HEAD"}
    described = {(method, path) for path, methods in published["paths"].items() for method in methods}
    assert described == {route for route in served if route[1].startswith("/v1/")}
