"""The settings of `collstream serve`."""

import re
from dataclasses import dataclass

from ..errors import CollstreamError
from ..settings import Settings, setting


@dataclass(frozen=True)
class ServeOptions(Settings):
    """The HTTP API and the console."""

    serve_token: str = setting("", "the bearer token that every request needs; required off loopback", secret=True)
    serve_timeout_seconds: float = setting(10.0, "how long a request waits for Kafka and workers", least=0.1, most=300)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[!-~]{0,1024}", self.serve_token):
            raise CollstreamError("COLLSTREAM_SERVE_TOKEN takes up to 1,024 printable ASCII characters, and no space")
