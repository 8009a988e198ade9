"""Runs the tests in suites/, each group in a process of its own.

Keras fixes its backend on import, tflearn turns eager mode off, and JAX does not survive a fork.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

FRAMEWORKS = {"flax", "jax", "keras", "ray", "sklearn", "tensorflow", "tf_keras", "tflearn", "torch"}


@pytest.mark.parametrize(
    ("backend", "suites"),
    [
        ("tensorflow", "keras_suite keras3_suite tensorflow_suite"),
        ("jax", "keras_suite keras3_suite jax_suite"),
        ("torch", "keras_suite keras3_suite"),
        ("tf_keras", "keras_suite tf1_suite"),
        ("tensorflow", "setups_suite"),
    ],
)
def test_suite(backend, suites):
    files = [Path(__file__).with_name("suites") / f"{name}.py" for name in suites.split()]
    variables = {"TF_USE_LEGACY_KERAS": "1"} if backend == "tf_keras" else {"KERAS_BACKEND": backend}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(("to", "expected"), [("numpy", set()), ("torch", {"torch"})])
def test_a_framework_is_imported_only_when_asked_for(to, expected):
    script = (
        "import sys, nextbatch\n"
        f"nextbatch.load([[1.0]], [0]).next_batch(1, model=nextbatch.Spec((None, 1), (None, 2)), to={to!r})\n"
        "print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert FRAMEWORKS & set(modules.split()) == expected
