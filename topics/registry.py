"""The schema registry, through Confluent's client."""

import ssl
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..errors import CollstreamError, RefusedError, UnavailableError
from ..serializers.inputs.schemas import MAX_SCHEMAS, Schema
from ..settings import Settings, setting

MAX_REFERENCES = 200
# A request holds up the worker, so it is short, and one that fails is not made again at once.
_TIMEOUT_SECONDS, _RETRY_SECONDS, _UNKNOWN_SECONDS = 3, 2, 10
_SCHEMA_NOT_FOUND = 40403


@dataclass(frozen=True)
class RegistryOptions(Settings):
    """Schema registry."""

    schema_registry_url: str = setting(
        "", "one or more, with commas; Avro, Protobuf and JSON Schema are read through it"
    )
    schema_registry_username: str = setting("", "log in to the registry as this user, or with this API key")
    schema_registry_password: str = setting("", "its password; set the variable, since `ps` shows flags", secret=True)
    schema_registry_ca_file: str = setting("", "PEM file of the authorities to trust, in place of the usual ones")
    schema_registry_certificate_file: str = setting("", "PEM file of this client's certificate, for mutual TLS")
    schema_registry_key_file: str = setting("", "PEM file of that certificate's private key")

    def __post_init__(self) -> None:
        super().__post_init__()
        prefix = "COLLSTREAM_SCHEMA_REGISTRY"
        if "@" in self.schema_registry_url:  # Not shown, since it holds a password.
            raise CollstreamError(f"{prefix}_URL takes no user or password; set {prefix}_USERNAME and _PASSWORD")
        for url in self.schema_registry_url.split(",") if self.schema_registry_url else ():
            if not _is_url(url.strip()):
                raise CollstreamError(f"{prefix}_URL takes URLs such as https://registry.example:8081")
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise CollstreamError(f"{prefix}_USERNAME and {prefix}_PASSWORD must be set together")
        if self.schema_registry_key_file and not self.schema_registry_certificate_file:
            raise CollstreamError(f"{prefix}_KEY_FILE needs {prefix}_CERTIFICATE_FILE")

    def connect(self) -> "Registry | None":
        return Registry(self) if self.schema_registry_url else None


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


class Registry:
    """Fetches schemas.

    A message is refused only if the registry says that it has no such schema. Any other failure is waited out.
    """

    def __init__(self, options: RegistryOptions) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # Slow to import.

        login = f"{options.schema_registry_username}:{options.schema_registry_password}"
        config = {
            "url": options.schema_registry_url,
            "basic.auth.user.info": login if options.schema_registry_username else "",
            "ssl.ca.location": options.schema_registry_ca_file,
            "ssl.certificate.location": options.schema_registry_certificate_file,
            "ssl.key.location": options.schema_registry_key_file,
        }
        try:
            given = {name: value for name, value in config.items() if value}
            self._client: Any = SchemaRegistryClient(given | {"timeout": _TIMEOUT_SECONDS, "max.retries": 0})
        except (OSError, ssl.SSLError) as error:
            raise CollstreamError(f"cannot read the schema registry's TLS files: {error}") from None
        self._url, self._failure, self._retry_at = options.schema_registry_url, "", 0.0
        self._unknown_until: dict[int | str, float] = {}

    def get(self, name: int | str) -> Schema:
        if self._unknown_until.get(name, 0) < time.monotonic():
            if time.monotonic() < self._retry_at:
                raise UnavailableError(self._failure)
            try:
                if schema := self._fetch(name):
                    return schema
            except RefusedError:
                raise
            except Exception as error:  # Those of the client, of its HTTP library, and of a reply that is not JSON.
                raise self._unavailable(error) from None
            if len(self._unknown_until) >= MAX_SCHEMAS:
                self._unknown_until.clear()
            self._unknown_until[name] = time.monotonic() + _UNKNOWN_SECONDS
        raise RefusedError("schema", f"the registry has no schema {name}, or lacks one that it refers to")

    def check(self) -> None:
        """Raises UnavailableError unless the registry answers, and lets us in."""
        try:
            self._client.get_schema_types()
        except Exception as error:
            raise self._unavailable(error) from None

    def _fetch(self, name: int | str) -> Schema | None:
        from confluent_kafka.schema_registry import SchemaRegistryError

        try:
            fetch = self._client.get_schema if isinstance(name, int) else self._client.get_schema_by_guid
            found = fetch(name)
            references: dict[str, str] = {}
            if found.schema_type != "JSON":
                self._add_references(found, references, set())
            self._client.clear_caches()  # They have no limit, and the decoder keeps what it needs.
            return Schema(found.schema_type or "AVRO", found.schema_str, list(references.items()))
        except SchemaRegistryError as error:
            if error.http_status_code != 404:
                raise
            if error.error_code != _SCHEMA_NOT_FOUND:  # A wrong URL gives 404 too, and must not lose every message.
                self._client.get_schema_types()
            return None

    def _add_references(self, schema: Any, texts: dict[str, str], seen: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > MAX_REFERENCES:
                    raise RefusedError("schema", f"the schema refers to over {MAX_REFERENCES} others")
                inner = self._client.get_version(reference.subject, reference.version, deleted=True).schema
                self._add_references(inner, texts, seen)
                texts[reference.name] = inner.schema_str

    def _unavailable(self, error: Exception) -> UnavailableError:
        status = getattr(error, "http_status_code", None)
        if status in (401, 403):
            cause = f"it refuses the login (HTTP {status}); see COLLSTREAM_SCHEMA_REGISTRY_USERNAME and its password"
        elif status:
            cause = f"it answers HTTP {status}" + "; is that the whole URL of its API?" * (status == 404)
        else:
            cause = f"{type(error).__name__}: {str(error)[:200]}"
        self._failure = f"cannot use the schema registry at {self._url}: {cause}"
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return UnavailableError(self._failure)
