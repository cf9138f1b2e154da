"""A metrics file gives the score that its shape says, or none."""

import pytest

from support import Project

FILES = {
    "model": "model,auc\ncnn,0.91\n",
    "long": "metric,value,std\nauc,0.91,0.01\nloss,0.30,0.02\n",
    "folds": "fold,auc\n0,0.95\n1,0.91\n2,0.60\n",
    "rivals": "model,auc\ncnn,0.91\nrnn,0.60\n",
}


def test_a_csv_file_is_read_by_its_shape_or_refused(tmp_path, executor):
    project = Project(tmp_path / "project", executor)
    script = f'SHAPE = "model"\nopen("m.csv", "w").write({FILES!r}[SHAPE])'
    project.job(script, grid={"shape": list(FILES)}, metrics={"file": "m.csv"})
    said = " ".join(project.launch().stdout.split())

    assert project.table().filter(like="metric_").fillna(-1).to_dict("list") == {
        "metric_auc": pytest.approx([0.91, 0.91, 0.82, -1]),
        "metric_loss": [-1, 0.3, -1, -1],
    }
    assert "m.csv gave no scores: lines 2 and 3 both give auc" in said
