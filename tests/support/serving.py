"""A real `collstream serve` on loopback, and a fleet whose alarms are easy to raise."""

import contextlib
import http.client
import json
import random
import re
from typing import Any, NamedTuple

import jsonschema

from collstream.cli.local.broker import HOST
from collstream.cli.local.child import Child
from collstream.server.openapi import openapi
from support.kafka import COLLSTREAM, environment, wait_for

SPEC = json.loads(json.dumps(openapi(secured=False)))


class Response(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage


def call(port, method, path, body=None, **headers) -> Response:
    """With no header but those given, in which _ stands for -. A dict or a list goes as JSON."""
    data = json.dumps(body) if isinstance(body, dict | list) else body
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
        connection.request(method, path, data, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        is_json, data = response.headers.get_content_type() == "application/json", response.read()
    answer = Response(response.status, json.loads(data) if is_json else data.decode(), response.headers)
    check_against_openapi(method, path, answer)
    return answer


def check_against_openapi(method, path, response):
    for template, operations in SPEC["paths"].items():
        if re.fullmatch(re.sub("{.*}", ".*", template), path.partition("?")[0]) and method.lower() in operations:
            content = operations[method.lower()]["responses"][str(response.status)]["content"]
            schema = content["application/json"]["schema"] | {"components": SPEC["components"]}
            jsonschema.Draft202012Validator(schema).validate(response.body)


class Server(Child):
    """Leaving the site kills it. Its requests are patient, unless told otherwise, since tests share a machine."""

    def __init__(self, site, *arguments, **settings):
        log = site.folder / f"serve-{len(list(site.folder.glob('serve-*.log')))}.log"
        variables = environment(**site.settings | {"serve_timeout_seconds": 60} | settings)
        super().__init__([*COLLSTREAM, "serve", "--port=0", *map(str, arguments)], log, variables)
        site.callback(self.kill)
        self.start()
        found = wait_for("serve", lambda: not self.alive or re.search(r"at (\S+:(\d+)/\S*)\n", log.read_text()))
        assert self.alive, log.read_text()
        self.url, self.port = found[1], int(found[2])

    def call(self, *arguments, **headers) -> Response:
        return call(self.port, *arguments, **headers)

    def get(self, path):
        response = self.call("GET", path)
        assert response.status == 200, response.body
        return response.body

    def post(self, path, body):
        response = self.call("POST", path, body)
        assert response.status == 200, response.body
        return response.body


def reading(chance, worn):
    features = {"heat": round(chance.gauss(95 if worn else 70, 2), 1), "flow": round(chance.gauss(120, 9), 1)}
    return features | {"mode": chance.choice(["eco", "boost"])}


def teach(site, server):
    """Teach the fleet that hot is worn, and then forget every device."""
    chance, devices = random.Random(0), [f"teacher-{number}" for number in range(6)]
    probe = {"device": "probe", "features": reading(chance, True)}

    def lesson():
        for device in devices:
            for worn in (chance.random() < 0.2 for _ in range(20)):
                yield device, {"features": reading(chance, worn), "label": "worn" if worn else "ok"}
        for number in range(40):  # Some are always worn, or it could as well learn that hotter than usual is worn.
            worn = number % 4 == 0
            yield f"steady-{number}", {"features": reading(chance, worn), "label": "worn" if worn else "ok"}

    def has_learned():
        site.send(lesson())
        return server.post("/v1/records", probe)["probabilities"].get("worn", 0) > 0.93

    wait_for("the fleet to learn", has_learned, every=0.5)
    site.send((device, None) for device in {message.key() for message in site.read("records")})
    wait_for("all to go", lambda: not server.get("/v1/devices")["devices"] + server.get("/v1/alarms")["alarms"])


def wear(server, device, well=30, worn=8):
    """Send a device's readings: first well, and then worn."""
    chance = random.Random(1)
    for step in range(well + worn):  # One by one, so that each has a time of its own.
        server.post("/v1/records", {"device": device, "features": reading(chance, step >= well)})
