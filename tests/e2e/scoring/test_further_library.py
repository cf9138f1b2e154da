"""Support for a further library's scores is one new file and one line of registration."""

import os
import shutil

from support import ROOT

INTEGRATION = """
from .imports import after_import
from .scores import record_calls


def install(session):
    after_import("gradebook", lambda module: record_calls(module, "grade", session.recorder))
"""
LIBRARY = "def grade(labels, predictions): return sum(map(int.__eq__, labels, predictions)) / 4"
GRADES = "import gradebook\ngradebook.grade([0, 1, 1, 0], [0, 1, 1, 1])\n"
ALSO_LOGS = f"{GRADES}from tfjobs_worker import log\nlog(grade=0.1)"


def test_one_file_and_one_line_record_a_further_librarys_scores(project, tmp_path_factory):
    installed = tmp_path_factory.mktemp("installed")
    (installed / "gradebook.py").write_text(LIBRARY)
    worker = shutil.copytree(ROOT / "jobs" / "tfjobs_worker", installed / "tfjobs_worker")

    (worker / "integrations" / "gradebook.py").write_text(INTEGRATION)
    registry = worker / "integrations" / "registry.py"
    registry.write_text(registry.read_text().replace('"tqdm",\n', '"tqdm",\n    "gradebook",\n'))

    project.write("grades.py", GRADES)
    project.write("logs.py", ALSO_LOGS)
    path = {"PYTHONPATH": str(installed)}
    project.manifest(
        {"name": "grades", "run": "grades.py", "env": path},
        {"name": "logs", "run": "logs.py", "env": path},
    )
    project.launch(env=os.environ | path)
    assert project.trial("grades").metric_grade == 0.75
    both = project.trial("logs")
    assert (both.metric_grade, both.metric_gradebook_grade) == (0.1, 0.75)
