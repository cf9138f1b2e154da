"""`diagnose` names what leaks. scripts/benchmarks/culprits.py plants many more leaks."""

import json

import pytest

from notebook_files import notebook
from support import Project

SET_UP = """
import ctypes
from tfjobs_worker import rounds
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
table, kept = b"x" * (60 << 20), []
"""
LOOP = """
for n in rounds(100):
    scratch = b"x" * (20 << 20)
    row = scratch[: 2 << 20]
    if LEAKS:
        kept.append(row)
        ctypes.memset(libc.malloc(5 << 20), 1, 5 << 20)
    del scratch
"""


def culprits(project, *flags):
    done = project.run("diagnose", f"--executor={project.executor}", "--json", *flags)
    return json.loads(done.stdout)["culprits"]


def test_python_and_native_leaks_are_told_apart_in_a_notebook(tmp_path, executor):
    project = Project(tmp_path, executor)
    project.write("book.ipynb", notebook(f"LEAKS = True{SET_UP}", LOOP))
    project.manifest({"run": "book.ipynb"})
    assert [tuple(culprit.values()) for culprit in culprits(project, "--remedy=glibc")] == [
        ("book.ipynb, cell 2, line 6", "C code", "native", pytest.approx(5, abs=0.3)),
        ("book.ipynb, cell 2, line 5", "kept", "python", pytest.approx(2, abs=0.3)),
    ]


def test_no_leak_means_no_culprit_and_no_remedy_to_try(project):
    project.job(f"LEAKS = False{SET_UP}{LOOP}")
    printed = project.run("diagnose", "--executor=process").stdout
    assert "Nothing grows from one round to the next" in printed
    assert "nothing is needed" in printed
    assert "recycle" not in printed


def test_retracing_is_told_from_what_tensorflow_keeps(tmp_path):
    project = Project(tmp_path, isolation="fork")
    project.job(
        """
        import numpy as np, tensorflow as tf
        table, x = np.ones(1 << 19), tf.ones(8)
        @tf.function
        def step(x, rate):
            return tf.reduce_sum(tf.tanh(x * rate) + tf.sin(x))
        for n in range(100):
            step(x, tf.constant(float(n)))
            step(x, n / 10)
            with tf.compat.v1.get_default_graph().as_default():
                tf.constant(table)
        """
    )
    found = culprits(project, "--epochs=8", "--remedy=run_eagerly")
    assert [(culprit["where"], culprit["kind"]) for culprit in found] == [
        ("train.py:10", "tensorflow"),
        ("train.py:8", "retracing"),
    ]
