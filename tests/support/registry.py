"""A real schema registry, Apicurio's, and a gateway in front of it that wants TLS and a password."""

import base64
import contextlib
import http.client
import http.server
import os
import ssl
import tarfile
import threading
from pathlib import Path

import trustme
from confluent_kafka.schema_registry import SchemaRegistryClient

from collstream.cli.local.broker import HOST, free_port
from collstream.cli.local.child import Child
from collstream.cli.local.java import fetch_jars, find_java
from support.kafka import http_get, wait_for

API, USER, PASSWORD = "/apis/ccompat/v6", "reader", "s3cret:of-the-registry"
_PIN = {
    "io.apicurio:apicurio-registry-app:2.3.1.Final:all:tar.gz": (
        "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8"
    )
}


class Apicurio(Child):
    """It keeps its schemas in memory. Its files are downloaded once, like Kafka's."""

    def __init__(self, folder: Path) -> None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "collstream" / "jars"
        with tarfile.open(*fetch_jars(_PIN, cache)) as archive:
            archive.extractall(folder, filter="data")
        self.port, (jar,) = free_port(), folder.glob("*-runner.jar")
        self.url = f"http://{HOST}:{self.port}{API}"
        options = "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"
        address = f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"
        super().__init__([str(find_java()), *options, *address, "-jar", str(jar)], folder / "registry.log")
        self.client = SchemaRegistryClient({"url": self.url})

    def wait_ready(self) -> None:
        wait_for("the registry", lambda: not self.alive or http_get(self.port, f"{API}/subjects"), 300, every=0.5)
        assert self.alive, self.last_words()


class Gateway(contextlib.ExitStack):
    """Apicurio's own login needs an identity provider, so this stands where a company's proxy would.

    Nothing listens on its port until `open`.
    """

    def __init__(self, registry: Apicurio, folder: Path) -> None:
        super().__init__()
        authority, self._context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(HOST).configure_cert(self._context)
        authority.cert_pem.write_to_path(folder / "registry-ca.pem")
        self._port, self._behind = free_port(), registry.port
        self.settings = {
            "schema_registry_url": f"https://{HOST}:{self._port}{API}",
            "schema_registry_username": USER,
            "schema_registry_password": PASSWORD,
            "schema_registry_ca_file": str(folder / "registry-ca.pem"),
        }

    def open(self) -> None:
        login, behind = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(), self._behind

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = 401, b"Unauthorized"
                if self.headers["Authorization"] == login:
                    with contextlib.closing(http.client.HTTPConnection(HOST, behind)) as connection:
                        connection.request("GET", self.path, headers={"Accept": self.headers["Accept"]})
                        status, body = (reply := connection.getresponse()).status, reply.read()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = self.enter_context(http.server.ThreadingHTTPServer((HOST, self._port), Handler))
        server.socket = self._context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
