import json
from typing import get_args

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import Project
from tfjobs.manifest.model import Remedy

SCRIPT = """
import keras, numpy as np
from tfjobs_worker import log
x = np.random.rand(70, 4).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
model.compile("adam", "mse")
class Predicts(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["predicted"] = self.model.predict(x, verbose=0).sum()
callbacks = [Predicts(), keras.callbacks.EarlyStopping(min_delta=9, patience=2)]
if BOARD:
    callbacks.append(keras.callbacks.TensorBoard("board"))
model.fit(x, x.sum(1), epochs=9, validation_split=0.3, callbacks=callbacks, verbose=0)
log(eager=model.run_eagerly)
"""


def test_no_remedy_changes_the_result(tmp_path):
    project = Project(tmp_path, isolation="fork", resources={"cpus": 1})
    project.write("train.py", "BOARD = False" + SCRIPT)
    jobs = [{"name": name, "remedies": [name]} for name in get_args(Remedy)]
    board = {"name": "board", "remedies": ["validation_callback"], "params": {"board": True}}
    project.defaults["run"] = "train.py"
    project.manifest({"name": "none"}, board, *jobs)
    project.launch()

    trials = project.table().set_index("job")
    curves = (
        project.table("metrics")
        .query("phase != 'log'")
        .pivot(index=["phase", "name", "epoch"], columns="job", values="value")
    )
    assert len(curves) == 3 * 3  # early stopping saw val_loss
    assert curves.notna().all().all()
    assert curves.sub(curves["none"], axis=0).abs().max().max() < 1e-4
    assert list(trials.index[trials.metric_eager]) == ["run_eagerly"]
    allocators = ["glibc", "tcmalloc", "jemalloc"]
    assert list(trials.allocator[allocators]) == allocators
    for part in ("train", "validation"):
        events = EventAccumulator(str(project.files("board") / "board" / part), {"tensors": 0})
        assert [event.step for event in events.Reload().Tensors("epoch_loss")] == [0, 1, 2]


def test_diagnose_finds_the_remedy_for_a_leak(tmp_path):
    project = Project(tmp_path, isolation="fork")
    # A deliberate leak: garbage in a cycle, which only a collection frees.
    project.job(
        """
        import gc, keras, numpy as np
        gc.disable()
        def litter(epoch, logs):
            cycle = [b"x" * (20 << 20)]
            cycle.append(cycle)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        callback = keras.callbacks.LambdaCallback(on_epoch_end=litter)
        model.fit(np.ones(8), np.ones(8), epochs=1000, callbacks=[callback], verbose=0)
        """,
        repeats=5,
    )
    remedies = [f"--remedy={name}" for name in ("run_eagerly", "clear_session", "recycle")]
    done = project.run("diagnose", "--executor=process", "--epochs=9", "--json", *remedies)

    found = json.loads(done.stdout)
    leaks = {m["name"]: m["mib_per_epoch"] for m in found["measurements"]}
    assert 18 < leaks["none"] < 22
    assert 18 < leaks["run_eagerly"] < 22
    assert abs(leaks["clear_session"]) < 2
    assert abs(leaks["recycle"]) < 2
    assert found["remedies"] in (["clear_session"], ["recycle"])
    assert {len(m["levels"]) for m in found["measurements"]} == {9}
    assert (tmp_path / found["plot"]).read_bytes().startswith(b"\x89PNG")
    assert not project.results.exists()
