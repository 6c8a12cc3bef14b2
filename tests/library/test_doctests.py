import doctest
import importlib
import inspect
import pkgutil

import pytest

import collstream

MODULES = [
    module.name
    for package in ("collstream.library", "collstream.library.paper")
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_hold(name):
    assert doctest.testmod(importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE).failed == 0


@pytest.mark.parametrize("name", [name for name in collstream.__all__ if not name.endswith("Error")])
def test_every_public_name_has_an_example(name):
    assert ">>>" in inspect.getdoc(getattr(collstream, name))
