"""Fuzz every decoder with atheris, with the kernels' bounds checks on. Arguments go to libFuzzer.

A finding lands in tests/fuzz/found, where the test suite replays it from then on.
"""

import importlib
import os
import sys
from pathlib import Path

import atheris

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / "build" / "fuzz"
sys.path.insert(0, str(HERE.parent))
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(WORK / "kernels")}


def with_kernels() -> list[str]:
    """The modules that must be loaded untraced, since numba compiles their bytecode."""
    paths = [path for floor in ("learning", "serializers", "pipeline") for path in (ROOT / floor).rglob("*.py")]
    found = [path.relative_to(ROOT).with_suffix("") for path in paths if "jit import" in path.read_text()]
    return [".".join(("collstream", *path.parts)) for path in found]


def main() -> None:
    with atheris.instrument_imports(include=["collstream"], exclude=with_kernels()):
        targets = importlib.import_module("support.fuzzing")

    corpus = WORK / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
        targets.run(seed)  # Compiles all that it needs before the clock runs.
    (HERE / "found").mkdir(exist_ok=True)
    defaults = ["-max_total_time=300", "-timeout=60", "-rss_limit_mb=4096", f"-artifact_prefix={HERE / 'found'}/"]
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *sys.argv[1:]], lambda data: targets.run(data) and None)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
