import ast
import subprocess
import sys
from pathlib import Path

import pytest

import collstream


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )


def test_importing_starts_no_kafka_and_no_compiler():
    assert not loaded_by("import collstream") & {"aiokafka", "confluent_kafka", "faust", "numba", "numpy"}


def test_the_library_works_without_river_and_starts_no_kafka():
    code = """
sys.modules.update(river=None, sklearn=None, pandas=None)
from collstream import *
device = CollStream()
device.learn_one({"heat": 1.0}, "ok")
assert device.predict_one({"heat": 1.0}) == "ok"
"""
    assert not loaded_by(code) & {"aiokafka", "confluent_kafka", "faust"}


def test_type_checkers_see_the_names_that_exist():
    source = ast.parse(Path(collstream.__file__).read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom) and node.level]
    homes = {alias.name: f"collstream.{node.module}" for node in imports for alias in node.names}
    assert homes == {name: getattr(collstream, name).__module__ for name in collstream.__all__}
    assert set(homes) <= set(dir(collstream))
    with pytest.raises(AttributeError, match="Colstream"):
        _ = collstream.Colstream
