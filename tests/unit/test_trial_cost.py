"""The shortcuts that make a trial cheap must change nothing that it computes or reports."""

import inspect
import subprocess
import sys
import traceback
from functools import partial
from importlib.metadata import Distribution
from itertools import accumulate
from types import ModuleType
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfjobs.executors.base import Termination
from tfjobs.executors.fork import ForkingRunner
from tfjobs.executors.runner import Runner
from tfjobs_worker.integrations import preloading, quick_import
from tfjobs_worker.protocol import AttemptFiles


def test_a_signature_is_shared_only_by_two_calls_in_a_row_and_only_during_the_import():
    def first(a): ...
    def second(b): ...

    module = ModuleType("tf_decorator")
    module.inspect = inspect
    with quick_import._shortcuts():
        quick_import._share_signatures(module)
        signature = module.inspect.signature
        assert signature(first) is signature(first)
        first.__defaults__ = (1,)
        assert [str(signature(f)) for f in (first, second, first)] == ["(a=1)", "(b)", "(a=1)"]
    assert module.inspect is inspect


def test_a_registration_notes_the_same_place():
    module = ModuleType("registry")
    module.traceback = traceback
    with quick_import._shortcuts():
        quick_import._leave_sources_unread(module)
        ours, usual = module.traceback.extract_stack(limit=3), traceback.extract_stack(limit=3)
    assert list(map(tuple, ours)) == list(map(tuple, usual))
    assert module.traceback is traceback


def test_a_fork_finds_the_projects_modules_and_keeps_its_own_memory(tmp_path):
    for name in ("b", "a"):
        (tmp_path / f"{name}.py").touch()
    script = """
import os, sys
from tfjobs_worker.system import memory, modules
data = bytearray(b"x") * 2**24
modules.set_preloaded_aside()
memory.use_huge_pages()
if os.fork() == 0:
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__file__ = os.path.abspath("train.py")
    import b, json, a
    data[2**23] = 0
    found = modules.modules_of(modules.UserCode(os.getcwd()))
    print(*(module.__name__ for module in found), flush=True)
    os._exit(0)
os.wait()
print(data.count(b"x") == len(data))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["__main__", "b", "a", "True"]


def test_only_a_container_that_is_marked_as_over_does_without_the_engines_account(tmp_path):
    marked, other = AttemptFiles(tmp_path), AttemptFiles(tmp_path / "other")
    marked.reaped.write_text("0")
    killed = Termination(137, out_of_memory=True)
    engine = Mock(Runner, poll=lambda tasks: dict.fromkeys(tasks, killed))
    runner = ForkingRunner(engine, Mock(), Mock())
    assert runner.poll([marked, other]) == {marked: Termination(0), other: killed}


@given(
    counts=st.tuples(*[st.integers(0, 2)] * 3),
    stars=st.tuples(st.booleans(), st.booleans()),
    with_defaults=st.sets(st.integers(0, 5)),
    hinted=st.sets(st.sampled_from(["p0", "p1", "p2", "p4", "rest", "more", "return", "stray"])),
)
def test_arguments_read_from_code_are_those_that_inspect_finds(
    counts, stars, with_defaults, hinted
):
    only, positional, every = accumulate(counts)
    first_default = min(with_defaults, default=positional)
    with_defaults |= set(range(first_default, positional))
    words = [f"p{n}={n}" if n in with_defaults else f"p{n}" for n in range(every)]
    words[positional:positional] = ["*rest"] if stars[0] else ["*"] * bool(counts[2])
    words[only:only] = ["/"] * bool(only)
    function = eval(f"lambda {', '.join(words + ['**more'] * stars[1])}: (local := 0)")
    function.__annotations__ = {name: name.upper() for name in sorted(hinted)}

    ours, usual = quick_import._argspec(function), inspect.getfullargspec(function)
    assert (ours, list(ours.annotations)) == (usual, list(usual.annotations))


def test_arguments_that_the_code_does_not_show_are_left_to_inspect():
    def declared(*args): ...

    declared.__signature__ = inspect.signature(lambda a, b=1: None)
    for function in (declared, partial(lambda a, b: None, 1), AttemptFiles):
        assert quick_import._argspec(function) == inspect.getfullargspec(function)


@pytest.mark.parametrize(
    ("name", "requirement", "file", "expected"),
    [
        ("horovod", 'tensorflow; extra == "tensorflow"', "horovod/lib.cpython-312.so", True),
        ("tf-ops", "TensorFlow>=2.12", "tf_ops/_ops.so", True),
        ("tf_keras", "tensorflow<2.23", "tf_keras/__init__.py", False),
        ("h5py", "numpy", "h5py/h5.so", False),
        ("tensorflow_cpu", "tensorflow-estimator", "tensorflow/libtensorflow_cc.so.2", False),
    ],
)
def test_only_native_add_ons_may_bring_xla_kernels(tmp_path, name, requirement, file, expected):
    folder = tmp_path / "package.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nRequires-Dist: {requirement}\n")
    (folder / "RECORD").write_text(f"{file},,\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).touch()
    assert preloading._may_bring_kernels(Distribution.at(folder)) is expected
