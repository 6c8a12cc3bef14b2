"""A real broker that behaves as hosted ones do: it refuses topic configs and large messages, and wants tokens."""

import base64
import http.server
import json
import os
import ssl
import subprocess
import threading
import time
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from collstream.cli.local.broker import HOST, Broker, free_port, single_node
from collstream.cli.local.java import java_command

CLIENT_SECRET, AWS_SECRET = "s3cret-of-the-client", "s3cret-of-the-key"
# With these the signer looks nowhere else for credentials, and calls no service.
AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
_OAUTH = "org.apache.kafka.common.security.oauthbearer"


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenEndpoint(http.server.ThreadingHTTPServer):
    """An OIDC provider's, over HTTPS on loopback. It gives signed JWTs for client credentials."""

    def __init__(self, folder: Path) -> None:
        super().__init__((HOST, 0), _TokenHandler)
        self.tokens, self.life_seconds, self.away = [], 600, False
        self.url, self.ca_file, self.jwks_file = (
            f"https://{HOST}:{self.server_port}/token",
            folder / "ca.pem",
            folder / "jwks.json",
        )
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert(HOST).configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = _base64(self._key.public_key().public_numbers().n.to_bytes(256))
        self.jwks_file.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]}))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def issue(self) -> str:
        now = int(time.time())
        claims = {"sub": "client", "aud": "kafka", "iss": "provider", "iat": now, "exp": now + self.life_seconds}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        self.tokens.append(f"{signed}.{_base64(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}")
        return self.tokens[-1]


class _TokenHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        known = (login, form) == (f"client:{CLIENT_SECRET}", b"grant_type=client_credentials&scope=kafka")
        known &= not self.server.away
        body = json.dumps({"access_token": self.server.issue()} if known else {"error": "invalid_client"}).encode()
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class HostedBroker(Broker):
    """`address` needs no login. The listeners OIDC and IAM do, and end a session when its token expires."""

    def __init__(self, folder: Path) -> None:
        self.endpoint, port = TokenEndpoint(folder), free_port()
        self._ports = {"OIDC": free_port(), "IAM": free_port()}
        properties = single_node(port)
        properties["listeners"] += "".join(f",{name}://{HOST}:{port}" for name, port in self._ports.items())
        logins = "OIDC:SASL_PLAINTEXT,IAM:SASL_PLAINTEXT"
        properties |= {
            "create.topic.policy.class.name": "HostedPolicy",
            "message.max.bytes": 1_000_000,
            "socket.request.max.bytes": 1_046_528,
            "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,{logins}",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "connections.max.reauth.ms": 3_600_000,
            "sasl.oauthbearer.jwks.endpoint.url": self.endpoint.jwks_file.as_uri(),
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "provider",
            "sasl.oauthbearer.clock.skew.seconds": 0,
        }
        for listener, handler in ("oidc", f"{_OAUTH}.OAuthBearerValidatorCallbackHandler"), ("iam", "IamValidator"):
            prefix = f"listener.name.{listener}.oauthbearer.sasl"
            properties[f"{prefix}.jaas.config"] = f"{_OAUTH}.OAuthBearerLoginModule required;"
            properties[f"{prefix}.server.callback.handler.class"] = handler
        *java, jars = java_command()
        sources = Path(__file__).with_name("java").glob("*.java")
        subprocess.run(["javac", "--release", "17", "-proc:none", "-cp", jars, "-d", folder, *sources], check=True)
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.endpoint.jwks_file.as_uri()}"
        super().__init__(folder, port, properties, java=[*java, f"{jars}{os.pathsep}{folder}", allowed])

    def settings(self, listener: str, **changes) -> dict[str, object]:
        settings = {"brokers": f"{HOST}:{self._ports[listener]}", "tls": "false"}
        if listener == "IAM":
            return settings | {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"} | changes
        settings |= {"sasl_mechanism": "OAUTHBEARER", "sasl_username": "client", "sasl_password": CLIENT_SECRET}
        endpoint = {"oauth_token_url": self.endpoint.url, "oauth_ca_file": str(self.endpoint.ca_file)}
        return settings | endpoint | {"oauth_scope": "kafka", "oauth_extensions": "logicalCluster=one"} | changes
