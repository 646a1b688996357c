"""The benchmarks are too slow to run here, and use names that are not public and so may move."""

import ast
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").rglob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_a_benchmark_imports_from_tersest_exists(script):
    for node in ast.parse(script.read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tersest"):
            module = import_module(node.module)
            for name in (alias.name for alias in node.names):
                assert hasattr(module, name) or find_spec(f"{node.module}.{name}")
