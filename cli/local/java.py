"""Java and Kafka's jars, each fetched once."""

import fcntl
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from jgo.config import GlobalSettings
from jgo.constants import MAVEN_CENTRAL_URL
from jgo.maven import Artifact, MavenContext
from jgo.util.java import JavaLocator
from rich.console import Console
from rich.progress import track

from ...errors import CollstreamError

_MIN_JAVA = 17


@functools.cache
def java_command() -> tuple[str, ...]:
    """A command that wants only a Kafka class and its arguments."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "collstream" / "jars"
    lines = Path(__file__).with_name("jars.txt").read_text().splitlines()
    pins = {name: checksum for checksum, name in (line.split() for line in lines if not line.startswith("#"))}
    # The simple collector and compiler start fastest, and leave the cores to the worker.
    options = "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return str(find_java()), *options, "-cp", os.pathsep.join(map(str, fetch_jars(pins, cache)))


def find_java() -> Path:
    """The machine's own if it is new enough, and otherwise one that is downloaded."""
    try:
        return JavaLocator().locate(_MIN_JAVA)
    except Exception as error:  # The downloader has many kinds of its own.
        wanted = f"Kafka needs Java {_MIN_JAVA} or later, and none could be found or downloaded"
        raise CollstreamError(f"{wanted}; install one, or set JAVA_HOME ({type(error).__name__})") from None


def fetch_jars(pins: Mapping[str, str], cache: Path) -> list[Path]:
    """The jars with these coordinates and checksums. Those already here are checked too: a download may be cut."""
    maven = MavenContext(
        repo_cache=cache, remote_repos=GlobalSettings.load().repositories or {"central": MAVEN_CENTRAL_URL}
    )
    artifacts = {}
    for name in pins:
        group, project, version, *classifier_and_packaging = name.split(":")
        artifacts[name] = maven.project(group, project).at_version(version).artifact(*classifier_and_packaging)
    paths = {name: cache / jar.component.path_prefix / jar.filename for name, jar in artifacts.items()}
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [name for name in pins if _checksum(paths[name]) != pins[name]]:
            for name in track(missing, "Downloading Kafka, once", console=Console(stderr=True)):
                _download(artifacts[name], paths[name], pins[name])
    return list(paths.values())


def _download(artifact: Artifact, path: Path, checksum: str) -> None:
    path.unlink(missing_ok=True)
    try:
        artifact.resolve()
    except (OSError, RuntimeError) as error:  # Its text is long, and may hold a mirror's password.
        raise CollstreamError(f"cannot download {path.name} from Maven ({type(error).__name__})") from None
    if _checksum(path) != checksum:
        path.unlink(missing_ok=True)
        raise CollstreamError(f"the download of {path.name} does not have its pinned checksum, so it was not run")


def _checksum(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
