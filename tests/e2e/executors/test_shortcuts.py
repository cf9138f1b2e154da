"""A trial starts sooner than plain Python, and must find the same TensorFlow."""

import json
import subprocess
import sys

DESCRIBE_THE_API = """
import inspect, json, re
import tensorflow as tf
from tensorflow.python.util import tf_inspect

def describe(function):
    text = f"{inspect.signature(function)} {tf_inspect.getfullargspec(function)}"
    return re.sub("0x[0-9a-f]+", "", text)

modules = (tf, tf.raw_ops, tf.math, tf.nn, tf.image, tf.compat.v1, tf.experimental.numpy)
members = ((m, *member) for m in modules for member in inspect.getmembers(m, inspect.isfunction))
with open("api.json", "w") as file:
    json.dump({f"{m.__name__}.{name}": describe(f) for m, name, f in members}, file)
"""
COMPILE = """
import os
os.environ["TF_XLA_FLAGS"] = "--tf_xla_enable_xla_devices"
import keras, numpy as np, tensorflow as tf

def train():
    x = np.random.rand(64, 8).astype("float32")
    model = keras.Sequential([keras.layers.Dense(4, "tanh"), keras.layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=True)
    model.fit(x, x.sum(1), epochs=2, verbose=0)
    devices = tf.config.list_logical_devices("XLA_CPU")
    return {"compiled": model.jit_compile, "xla_devices": len(devices)}
"""


def test_functions_have_the_signatures_that_they_have_under_plain_python(project, tmp_path):
    project.job(DESCRIBE_THE_API)
    project.launch()
    plain = tmp_path / "plain"
    plain.mkdir()
    subprocess.run([sys.executable, "-c", DESCRIBE_THE_API], cwd=plain, check=True)

    ours, usual = (json.loads((p / "api.json").read_text()) for p in (project.files(), plain))
    assert len(usual) > 2000
    assert ours == usual


def test_a_fork_compiles_as_a_container_does_and_heeds_the_scripts_xla_flags(on_docker):
    on_docker.write("train.py", COMPILE)
    on_docker.defaults = {"run": "train.py:train"}
    on_docker.manifest(*({"name": kind, "isolation": kind} for kind in ("container", "fork")))
    on_docker.launch()

    trials = on_docker.table()
    assert trials.metric_compiled.all()
    assert trials.metric_xla_devices.tolist() == [1, 1]
    assert trials.metric_loss[0] == trials.metric_loss[1]


def test_a_fork_names_a_setting_that_came_too_late_for_numpy(project):
    script = """
        import os
        os.environ.update(OPENBLAS_CORETYPE="Nehalem", OMP_NUM_THREADS="1", MY_SETTING="1")
        import sklearn
        """
    project.write("train.py", script)
    project.defaults = {"run": "train.py", "resources": {"cpus": 1}}
    project.manifest(*({"name": kind, "isolation": kind} for kind in ("container", "fork")))

    [line] = [line for line in project.launch().output.splitlines() if "too late" in line]
    assert "fork: the script sets OPENBLAS_CORETYPE too late" in line


def test_data_that_was_loaded_before_the_import_can_still_be_collected(project):
    script = """
        import gc, weakref
        class Data: ...
        def train():
            data = Data()
            data.itself, data.cells, seen = data, b"x" * 2**27, weakref.ref(data)
            import tensorflow
            del data
            gc.collect()
            return {"collected": seen() is None}
        """
    project.job(script, run="train.py:train")
    project.launch()
    assert project.trial().metric_collected


def test_a_traceback_that_keras_has_rebuilt_shows_the_line_that_failed(project):
    script = """
        import keras
        class Failing(keras.layers.Layer):
            def call(self, x):
                try:
                    raise ValueError("here")
                finally:
                    print("cleaning up")
        Failing()(keras.ops.ones(1))
        """
    project.job(script)
    project.launch(expect=1)
    assert 'train.py", line 5, in call' in project.log()
