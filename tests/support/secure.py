"""A real broker that wants TLS or a password, and enforces ACLs."""

import re
from pathlib import Path

import trustme
from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType
from cryptography.hazmat.primitives import serialization

from collstream.cli.local.broker import HOST, Broker, free_port, single_node
from collstream.topics.admin import Admin
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment

PASSWORD, KEY_PASSWORD = "s3cret-of-the-user", "s3cret-of-the-key"
COMMANDS = ("worker", "feed", "inspect", "doctor", "reset", "demo", "serve", "settings", "models", "snapshot")
SCRAMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_LISTENERS = {"SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT", "MUTUAL": "SSL", "MISNAMED": "SASL_SSL"}


class SecureBroker(Broker):
    """`root` may do anything, by any login. Each command has a PLAIN user of its name, with no rights at first."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.ports, port = folder, {name: free_port() for name in _LISTENERS}, free_port()
        self._write_certificates()
        properties = single_node(port)
        properties["listeners"] += "".join(f",{name}://{HOST}:{port}" for name, port in self.ports.items())
        protocols = _LISTENERS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        users = " ".join(f'user_{user}="{PASSWORD}"' for user in ("root", *COMMANDS))
        properties |= {
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
            "sasl.enabled.mechanisms": ",".join(("PLAIN", *SCRAMS)),
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.misnamed.ssl.keystore.location": folder / "misnamed.pem",
        }
        for listener in "sasl", "clear", "misnamed":
            logins = {"plain": f"plain.PlainLoginModule required {users}"}
            logins |= dict.fromkeys(map(str.lower, SCRAMS), "scram.ScramLoginModule required")
            for mechanism, login in logins.items():
                name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                properties[name] = f"org.apache.kafka.common.security.{login};"
        scram_users = [f"--add-scram={mechanism}=[name=root,password={PASSWORD}]" for mechanism in SCRAMS]
        super().__init__(folder, port, properties, format_arguments=scram_users)

    def _write_certificates(self) -> None:
        authority, pem, pkcs8 = trustme.CA(), serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        trustme.CA().cert_pem.write_to_path(self.folder / "other-ca.pem")
        for name, host in ("broker", HOST), ("misnamed", "another.invalid"), ("client", "client.invalid"):
            leaf = authority.issue_cert(host, common_name="root" if name == "client" else None)
            key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
            certificate = leaf.cert_chain_pems[0].bytes()
            if name == "client":
                lock = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
                (self.folder / "client.key").write_bytes(key.private_bytes(pem, pkcs8, lock))
            else:
                certificate += key.private_bytes(pem, pkcs8, serialization.NoEncryption())
            (self.folder / f"{name}.pem").write_bytes(certificate)

    def settings(self, listener: str, **changes) -> dict[str, object]:
        """How `root` connects to a listener."""
        settings = {"brokers": f"{HOST}:{self.ports[listener]}"}
        settings |= {"tls": "false"} if listener == "CLEAR" else {"tls_ca_file": str(self.folder / "ca.pem")}
        if listener == "MUTUAL":
            files = {"tls_certificate_file": "client.pem", "tls_key_file": "client.key"}
            settings |= {name: str(self.folder / file) for name, file in files.items()}
            return settings | {"tls_key_password": KEY_PASSWORD} | changes
        return settings | {"sasl_username": "root", "sasl_password": PASSWORD} | changes

    def grant_documented_acls(self, deployment: Deployment) -> None:
        page, acls = (Path(__file__).parents[2] / "docs/security.md").read_text(), []
        for user, resource, pattern, operations in re.findall(r"^\| `(\w+)` \| (\w+) \| (\S+) \| (.+) \|$", page, re.M):
            names = (
                deployment.user_topics if pattern == "yours" else [pattern.strip("`").replace("NAME", deployment.name)]
            )
            for name in names:
                kind = ResourcePatternType.PREFIXED if name.endswith(".") else ResourcePatternType.LITERAL
                for operation in operations.split(", "):
                    what = ResourceType[_constant(resource)], name, kind
                    acls.append(
                        AclBinding(
                            *what, f"User:{user}", "*", AclOperation[_constant(operation)], AclPermissionType.ALLOW
                        )
                    )
        admin = Admin(Connection(self.address))
        for future in admin.client.create_acls(acls).values():
            future.result()


def _constant(word: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).upper()
