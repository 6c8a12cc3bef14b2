"""Fuzz every decoder with atheris, with the kernels' bounds checks on. Arguments go to libFuzzer.

A finding lands in tests/fuzz/found, where the test suite replays it from then on.
"""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

import atheris

HERE = Path(__file__).resolve().parent
WORK = HERE.parents[1] / "build" / "fuzz"
sys.path.insert(0, str(HERE.parent))
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(WORK / "kernels")}


def main() -> None:
    # The modules with kernels are loaded untraced, since numba compiles their bytecode.
    learning = importlib.import_module("collstream.learning")
    for module in pkgutil.walk_packages(learning.__path__, "collstream.learning."):
        importlib.import_module(module.name)
    for module in ("index", "keys"):
        importlib.import_module(f"collstream.pipeline.join.{module}")
    with atheris.instrument_imports(include=["collstream"]):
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
