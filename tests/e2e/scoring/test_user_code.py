"""Which code is the user's depends on where it lies, and not on what its folders are called."""

import os
import sys
import sysconfig

import numpy
import pytest

import tfjobs_worker
from support import Project
from tfjobs.values.layout import read_layout
from tfjobs_worker.user_code import UserCode

LOOP = """
    from tfjobs_worker import log
    class Net:
        def predict(self): pass
    model = Net()
    for epoch in range(5):
        model.predict(); log(epoch=epoch, loss=1)
"""
# It stands in for scikit-learn, which is recorded only where the user's own code calls it.
METRICS = "__all__ = ['f1_score']\ndef f1_score(y_true, y_pred): return 0.75"
SPAWNS = """
    import multiprocessing
    from tfjobs_worker import log
    def work():
        for fold in range(2):
            log(fold=fold, accuracy=fold)
    if __name__ == "__main__":
        child = multiprocessing.get_context("spawn").Process(target=work)
        child.start(); child.join()
"""


def test_a_project_in_a_folder_named_like_installed_packages_is_the_users(tmp_path, executor):
    project = Project(tmp_path / "ml-packages" / "site-packages" / "p", executor)
    project.write("loop.py", LOOP)
    project.write("sklearn/__init__.py", "")
    project.write("sklearn/metrics.py", METRICS)
    project.write("score.py", "from sklearn.metrics import f1_score; f1_score([0], [0])")
    project.write("spawns.py", SPAWNS)
    project.manifest(
        {"name": "loop", "run": "loop.py", "recycle": {"every_epochs": 2}},
        {"name": "score", "run": "score.py"},
        {"name": "spawns", "run": "spawns.py"},
    )
    project.launch()
    assert project.trial("loop").recycles == 2
    assert project.trial("score").metric_f1_score == 0.75
    assert project.trial("spawns").metric_accuracy == 0.5


@pytest.mark.quick
def test_installed_software_and_the_worker_are_not_the_users_even_within_the_project(tmp_path):
    code = UserCode(str(tmp_path), "/")
    assert code.has(f"{tmp_path}/my-packages/a.py") and code.has_frame(sys._getframe())
    assert code.name_of(f"{tmp_path}/lib/../a.py") == "a.py"
    for path in (os.__file__, numpy.__file__, tfjobs_worker.__file__, "<string>", "a/b.pyx"):
        assert not code.has(path)
    assert not code.has(f"{tmp_path}{numpy.__file__}")
    assert [code.package_of(m.__file__) for m in (numpy, os, tfjobs_worker)] == ["numpy", "", ""]

    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "pyvenv.cfg").touch()
    assert not code.has(f"{tmp_path}/other/lib/python3.9/site-packages/a.py")
    assert code.has(f"{tmp_path}/own/lib/python/a.py")
    assert UserCode(f"{sys.prefix}/app").has(f"{sys.prefix}/app/a.py")
    assert not UserCode(sys.prefix).has(numpy.__file__)


@pytest.mark.quick
def test_an_editable_install_is_found_under_any_name(tmp_path):
    project = Project(tmp_path / "ml-packages")
    project.write("env/pyvenv.cfg", "")
    lines = f"{project.root}/code\n{sysconfig.get_path('purelib')}\n"
    project.write("env/lib/python3.11/site-packages/own.pth", lines)
    layout = read_layout(project.root, ["code/own.py"])
    assert layout.folders == ["code"] and "numpy" not in layout.outside
