"""Fuzz the readers of users' messages and files with atheris. Arguments go to libFuzzer.

A finding lands in tests/fuzz/found-inputs, where the test suite replays it from then on.
"""

import importlib
import sys
from pathlib import Path

import atheris

HERE = Path(__file__).resolve().parent
TRACED = ["serializers.inputs", "serializers.layout", "serializers.messages", "serializers.times", "library", "cli"]
TRACED += ["learning.features.numbers", "learning.features.hashing"]
sys.path.insert(0, str(HERE.parent))


def main() -> None:
    targets = importlib.import_module("support.fuzzing_inputs")
    corpus = HERE.parents[1] / "build" / "fuzz" / "inputs"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
        targets.run(seed)  # Loads the reader of each format.
    # Function by function, since the modules with kernels come in with these, and numba compiles their bytecode.
    for name, module in list(sys.modules.items()):
        if name.removeprefix("collstream.").startswith(tuple(TRACED)) and name.startswith("collstream."):
            own = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
            for function in [*own, *(each for kind in own if isinstance(kind, type) for each in vars(kind).values())]:
                if hasattr(function := getattr(function, "__wrapped__", function), "__code__"):
                    atheris.instrument_func(function)
    (found := HERE / "found-inputs").mkdir(exist_ok=True)
    defaults = ["-max_total_time=300", "-timeout=60", "-rss_limit_mb=4096", f"-artifact_prefix={found}/"]
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *sys.argv[1:]], lambda data: targets.run(data) and None)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
