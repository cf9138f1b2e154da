"""A value of `pass_env` is nowhere in the results, the report or the mail."""

import json
import os
import pickle

import pytest

from support import Project

PASSED = {
    "TOKEN": "FAKEtok/en+123456=",
    "PEM": "BEGIN\nFAKEpemAAAAAAAA\nEND",
    "DATABASE": "postgresql://me:FAKEp%40ss@db/x",
}
ENV = {**os.environ, **PASSED}
TRACES = (b"FAKE", "FAKE".encode("utf-32-le"), b"RkFLRXRvay9")


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path / "project", executor)


def assert_no_trace(project, said=""):
    assert "FAKE" not in said
    for path in project.results.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        if path.suffix == ".parquet":
            content = project.table(str(path.with_suffix(""))).to_csv().encode()
        assert not [trace for trace in TRACES if trace in content + bytes(path)], path


def test_no_spelling_reaches_the_results_or_the_mail(project):
    script = """
        import base64, json, multiprocessing, os, textwrap, urllib.parse
        from tfjobs_worker import log
        MODE = "url"

        def in_a_child(token):
            log(from_a_child=token)

        if __name__ == "__main__":
            token, pem = os.environ.pop("TOKEN"), os.environ["PEM"]
            password = urllib.parse.urlsplit(os.environ["DATABASE"]).password
            print(base64.b64encode(f"me:{token}".encode()), urllib.parse.unquote(password))
            for line in textwrap.wrap(token, 7):
                print(line)
            if MODE == "url":
                raise OSError("401 for ?key=" + urllib.parse.quote(token, safe=""))
            if MODE == "repr":
                raise ValueError("bad key %r" % pem)
            if MODE == "lines":
                raise ValueError(pem)
            for key in (token, password):
                log(fold=key, score=len(key))
            log(token=token, **{token: 1, password: 2}, **{pem: object()})
            child = multiprocessing.get_context("spawn").Process(target=in_a_child, args=[token])
            child.start()
            child.join()
            with open("config.json", "w") as file:
                json.dump({"pem": pem, "token": token, "rate": 0.1}, file)
            with open("scores.json", "w") as file:
                json.dump({f"auc_{token}": 0.5}, file)
    """
    grid = {"mode": ["url", "repr", "lines", "log"]}
    project.job(script, pass_env=list(PASSED), grid=grid, metrics={"file": "scores.json"})
    assert_no_trace(project, project.launch("--quiet", env=ENV, expect=1).output)
    rows = project.table().set_index("param_mode")
    assert list(rows.error[:3]) == [
        "OSError: 401 for ?key=[hidden]",
        "ValueError: bad key '[hidden]'",
        "ValueError: [hidden]",
    ]
    row = rows.loc["log"]
    assert (row.metric_token, row.metric_from_a_child) == ("[hidden]", "[hidden]")
    assert row.metric_score == (18 + 10) / 2  # The two folds have stayed apart.
    named = [value for name, value in row.items() if name.startswith("metric_[hidden:")]
    assert sorted(named) == [1, 2]
    config = project.results / row.files_path / "config.json"
    assert json.loads(config.read_text()) == {"pem": "[hidden]", "token": "[hidden]", "rate": 0.1}


def test_a_checkpoint_hides_the_value_and_gives_it_back(project):
    script = """
        import os
        import numpy as np
        from tfjobs_worker import log, rounds
        seen = []
        for i in rounds(4):
            token = os.environ["TOKEN"]
            seen.append((token, token[::-1], np.array([token] * 5000)))
            with open(f"{i}.txt", "w") as file:
                file.write(token)
        log(exact=all(a == b[::-1] == c[-1] == os.environ["TOKEN"] for a, b, c in seen))
        log(count=len(seen), kept=open("0.txt").read() == os.environ["TOKEN"])
        raise RuntimeError("upload failed")
    """
    project.job(script, pass_env=["TOKEN"], recycle={"every_epochs": 2})
    project.launch(env=ENV, expect=1)
    assert project.trial().error == "RuntimeError: upload failed"
    last = project.table("metrics").groupby("name").value.last()
    assert dict(last) == {"exact": 1, "count": 4, "kept": 1}
    assert project.trial().recycles >= 1
    states = list(project.results.rglob("state.pickle"))
    assert states
    assert not [path for path in states if PASSED["TOKEN"][::-1].encode() in path.read_bytes()]
    assert_no_trace(project)


def test_a_setting_spoils_nothing_and_a_binary_file_is_never_rewritten(project):
    script = """
        import gzip, os, pickle
        from tfjobs_worker import log
        NAME, OPENER = "DATASET", "plain"
        dataset, rate = os.environ["DATASET"], float(os.environ["RATE"])
        with (gzip.open if OPENER == "gzip" else open)("model.pkl", "wb") as file:
            pickle.dump({"made_with": os.environ[NAME] * 3}, file)
        with open(f"{dataset}.txt", "w") as file:
            file.write(dataset)
        print("loss:", rate)
        log(rate=rate, **{f"accuracy_{dataset}": 0.9})
    """
    cases = [{"name": "DATASET"}, {"name": "TOKEN"}, {"name": "TOKEN", "opener": "gzip"}]
    keys = {"metrics": {"patterns": {"loss": r"loss: (\S+)"}}, "retries": 1}
    project.job(script, pass_env=["DATASET", "RATE", "TOKEN"], cases=cases, **keys)
    project.launch(env={**ENV, "DATASET": "cifar10", "RATE": "0.0001"}, expect=1)
    good, *refused = (row for _, row in project.table().iterrows())
    assert (good.metric_rate, good.metric_loss, good.metric_accuracy_cifar10) == (1e-4, 1e-4, 0.9)
    files = project.results / good.files_path
    assert (files / "cifar10.txt").read_text() == "cifar10"
    assert pickle.loads((files / "model.pkl").read_bytes()) == {"made_with": "cifar10" * 3}
    for row in refused:
        assert (row.status, row.attempts) == ("failed", 1)
        assert row.error.startswith("model.pkl held the value of TOKEN")
    assert_no_trace(project)
