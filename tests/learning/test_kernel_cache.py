"""Kernels under a user who cannot write to their cache, as in a container with a read-only root."""

import os
import subprocess
import sys

PROGRAM = """
from collstream.learning.compiled.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def run(folder, cache):
    command, variables = [sys.executable, folder / "program.py"], os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True)


def test_a_cache_is_read_without_writing_to_it_and_one_that_cannot_be_made_is_only_a_warning(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert run(tmp_path, tmp_path / "cache").stdout == "42 0\n"
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert run(tmp_path, tmp_path / "cache").stdout == "42 1\n"
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == written

    done = run(tmp_path, tmp_path / "program.py" / "cache")
    assert done.stdout == "42 0\n"
    assert "set NUMBA_CACHE_DIR" in done.stderr
