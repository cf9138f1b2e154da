import json
from typing import get_args

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import Project
from tfjobs.executors.process import allocator_library
from tfjobs.manifest.model import ALLOCATORS, Remedy

SCRIPT = """
import sys, keras, numpy as np
from tfjobs_worker import log
x = np.random.rand(70, 4).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
model.compile("adam", "mse")
def watch(frame, event, _):
    if event == "call" and "keras" in frame.f_code.co_filename and "x" in frame.f_locals:
        given = frame.f_locals
        if frame.f_code.co_name in ("predict", "predict_on_batch"):
            by_batch, cloned = frame.f_code.co_name != "predict", given["self"] is not model
            log(by_batch=by_batch, cloned=cloned, tensors=not isinstance(given["x"], np.ndarray))
evaluate = keras.Model.evaluate
def evaluate_and_tell(*arguments, **options):
    log(validated_apart="_use_cached_eval_dataset" not in options)
    return evaluate(*arguments, **options)
keras.Model.evaluate = evaluate_and_tell
class Predicts(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        sys.setprofile(watch if epoch == 6 else None)
        logs["predicted"] = self.model.predict(x, verbose=0).sum()
        sys.setprofile(None)
callbacks = [Predicts(), keras.callbacks.EarlyStopping(min_delta=9, patience=6)]
if BOARD:
    callbacks.append(keras.callbacks.TensorBoard("board"))
model.fit(x, x.sum(1), epochs=9, validation_split=0.3, callbacks=callbacks, verbose=0)
log(eager=model.run_eagerly, cleared=keras.layers.Dense(1).name == "dense")
"""


# What the script sees under each remedy, and under no other.
SIGNS = {
    "run_eagerly": "eager",
    "clear_session": "cleared",
    "predict_tensors": "tensors",
    "predict_on_batch": "by_batch",
    "predict_clone": "cloned",
    "validation_callback": "validated_apart",
}


def is_installed(remedy):
    return remedy not in ("tcmalloc", "jemalloc") or allocator_library(remedy)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_allocator_is_really_loaded(project, needs, allocator):
    needs(is_installed(allocator), allocator)
    project.job("", remedies=[allocator])
    project.launch()
    assert project.trial().allocator == allocator


def test_no_remedy_changes_the_result(tmp_path):
    assert {*SIGNS, *ALLOCATORS, "recycle"} == set(get_args(Remedy))
    project = Project(tmp_path, isolation="fork", resources={"cpus": 1})
    project.write("train.py", "BOARD = False" + SCRIPT)
    jobs = [{"name": name, "remedies": [name]} for name in get_args(Remedy) if is_installed(name)]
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
    assert len(curves) == 3 * 7  # early stopping saw val_loss
    assert curves.notna().all().all()
    assert curves.sub(curves["none"], axis=0).abs().max().max() < 1e-4
    for remedy, sign in SIGNS.items():
        shown = trials[f"metric_{sign}"].drop("board").astype(float)
        assert list(shown.index[shown != 0]) == [remedy]
    assert list(trials.index[trials.recycles > 0]) == ["recycle"]
    allocators = list(filter(is_installed, ALLOCATORS))
    assert list(trials.allocator[allocators]) == allocators
    for part in ("train", "validation"):
        events = EventAccumulator(str(project.files("board") / "board" / part), {"tensors": 0})
        assert [event.step for event in events.Reload().Tensors("epoch_loss")] == list(range(7))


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
    done = project.run("diagnose", "--executor=process", "--epochs=9", "--json")

    found = json.loads(done.stdout)
    leaks = {m["name"]: m["mib_per_epoch"] for m in found["measurements"]}
    assert 18 < leaks["none"] < 22
    assert list(leaks) == ["none", "clear_session", "recycle"]
    [culprit] = found["culprits"]
    assert culprit == {
        "where": "train.py:4",
        "held_by": "garbage in reference cycles",
        "kind": "python",
        "mib_per_step": pytest.approx(20, abs=2),
    }
    assert done.stderr.index("train.py:4") < done.stderr.index("clear_session")
    assert abs(leaks["clear_session"]) < 2
    assert abs(leaks["recycle"]) < 2
    assert found["remedies"] in (["clear_session"], ["recycle"])
    assert {len(m["levels"]) for m in found["measurements"]} == {9}
    assert (tmp_path / found["plot"]).read_bytes().startswith(b"\x89PNG")
    assert not project.results.exists()
