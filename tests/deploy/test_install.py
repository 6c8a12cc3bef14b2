"""A plain install as the image has it: on its Python, with its pinned versions, and outside the checkout."""

import fnmatch
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from collstream.cli.local.broker import free_port
from collstream.cli.local.child import Child
from support.compose import ROOT, tool
from support.kafka import environment, wait_for

pytestmark = pytest.mark.deploy
NOT_SOURCE = {".ci", "benchmarks", "deploy", "docs", "tests"}
DOCKERFILE, PINS = (ROOT / "deploy/Dockerfile").read_text(), ROOT / "deploy/constraints.txt"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def files():
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return [Path(name) for name in listed.split("\0") if (ROOT / name).is_file()]


def copy(files, folder):
    for path in files:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, folder / path)
    return folder


def build_wheel(files, folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, copy(files, folder / "source"))
    [wheel] = folder.glob("*.whl")
    return wheel


def contents(wheel):
    return {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def wheel(files, tmp_path_factory):
    return build_wheel(files, tmp_path_factory.mktemp("wheel"))


def test_the_wheel_holds_the_source_and_its_data_and_nothing_else(files, wheel):
    inside = [path for path in files if len(path.parts) > 1 and path.parts[0] not in NOT_SOURCE]
    at_the_root = [path for path in files if len(path.parts) == 1 and path.suffix in (".py", ".typed")]
    assert contents(wheel) == {f"collstream/{path.as_posix()}" for path in inside + at_the_root}


def test_the_images_build_is_given_all_of_the_package_and_no_secret(files, wheel, tmp_path):
    patterns = (ROOT / ".dockerignore").read_text().split()

    def given(path):
        return f"!{path}" in patterns or not any(fnmatch.fnmatch(path.parts[0], pattern) for pattern in patterns)

    assert contents(build_wheel(filter(given, files), tmp_path)) == contents(wheel)
    assert given(PINS.relative_to(ROOT))
    assert not any(map(given, [Path(".env"), Path("secrets/key.pem")]))


class Install:
    """Both ways of installing use one path, so that the second finds the kernels that the first compiled."""

    def __init__(self, folder):
        self.folder, self.bin, self.kernels = folder, folder / "venv/bin", folder / "kernels"
        self.variables = environment() | {"NUMBA_CACHE_DIR": str(self.kernels), "PYTHONPATH": ""}
        [version] = set(re.findall(r"^FROM python:(\d+\.\d+)", DOCKERFILE, re.MULTILINE))
        run(Path(tool(f"python{version}")).resolve(), "-m", "venv", folder / "venv")

    def python(self, *arguments):
        return run(self.bin / "python", *arguments, cwd=self.folder, env=self.variables)

    def compiled(self):
        return {path.name for path in self.kernels.rglob("*.nbc")}


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return Install(tmp_path_factory.mktemp("install"))


@pytest.fixture
def git_url(files, tmp_path):
    folder = copy(files, tmp_path / "repository")
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for arguments in (["init"], ["add", "."], ["commit", "--message=Copy the checkout"]):
        run(*git, *arguments)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_it_runs_the_demo_on_the_kernels_that_the_image_compiles(install, source, request, tmp_path, monkeypatch):
    install.python("-m", "pip", "uninstall", "--yes", "collstream")
    install.python("-m", "pip", "install", "--constraint", PINS, request.getfixturevalue(source))
    installed = install.python("-m", "pip", "freeze", "--exclude", "collstream").splitlines()
    assert set(installed) - set(PINS.read_text().splitlines()) == set(), "these are not pinned: run `make pins`"
    [last_step] = re.findall(r'^RUN python -c "(.+)"$', DOCKERFILE, re.MULTILINE)
    install.python("-c", last_step)
    compiled = install.compiled()
    assert compiled

    monkeypatch.chdir(tmp_path)
    flags = f"--port={free_port()}", f"--http-port={free_port()}", f"--data-dir={tmp_path / 'data'}"
    up = Child([install.bin / "collstream", "up", "--demo", *flags], tmp_path / "up.log", install.variables)
    request.addfinalizer(up.stop)
    up.start()
    shown = r"\d\d,\d{3} answers; .* balanced accuracy"
    wait_for("the demo's figures", lambda: not up.alive or re.search(shown, up.log.read_text()), 900)
    assert up.alive, up.log.read_text()
    up.stop(120)
    assert up.process.returncode == 0, up.log.read_text()
    assert install.compiled() - compiled == set(), "pipeline/backtest/warm_up.py does not reach these kernels"
