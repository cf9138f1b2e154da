"""A result is made again when anything that it used may have changed, in the project or not."""

import functools
import http.server
import os
import signal
import threading

import pytest

from support import wait_until


def test_data_is_compared_by_content(small):
    path = small.write("data/x", "1")
    small.jobs({"train": "log(score=float(open('data/x').read()))"}, {"train": {"data": ["data"]}})
    os.utime(path, (0, 0))
    small.launch()
    path.touch()
    assert small.reasons() == {}
    path.write_text("2")
    os.utime(path, (0, 0))
    small.launch()
    assert small.trial().metric_score == 2


def test_a_log_counts_whether_or_not_reads_are_tracked(small):
    script = """
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: print("status"))
        log(score=float(open("HDFS.log").read()))
    """
    small.jobs({"tracked": script, "not": script}, {"not": {"env": {"TFJOBS_TRACK_READS": "0"}}})
    for score in (1, 22):
        small.write("HDFS.log", str(score))
        small.launch()
        assert list(small.table().metric_score) == [score] * 2
    small.write("manifest.json", (small.root / "manifest.json").read_text() + "\n")
    assert small.reasons() == {}


def test_a_file_outside_the_project_counts(project, tmp_path):
    (tmp_path / "lib").mkdir()
    (home := tmp_path / "home").mkdir()
    ways = {
        "read": f"open('{tmp_path}/rows.txt').read()",
        "shell": f"os.popen('cat {tmp_path}/rows.txt').read()",
        "imported": f"(sys.path.append('{tmp_path}/lib'), __import__('mine').N)[1]",
        "listed": f"len(os.listdir('{tmp_path}/lib'))",
        "dotfile": "open(os.path.expanduser('~/.settings')).read()",
        "untracked": f"open('{tmp_path}/rows.txt').read()",
    }
    scripts = {name: f"import os, sys; log(n=int({code}))" for name, code in ways.items()}
    project.defaults["env"] = {"HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"}
    project.jobs(scripts, {"untracked": {"env": {"TFJOBS_TRACK_READS": "0"}}})
    for n in (1, 2):
        (tmp_path / "rows.txt").write_text(str(n))
        (home / ".settings").write_text(str(n))
        (tmp_path / "lib/mine.py").write_text(f"N = {n}")
        if n == 2:
            (tmp_path / "lib/other").touch()
        project.launch()
        assert list(project.table().metric_n) == [n] * len(ways)
        for _ in range(2):  # The second of these repeats the answer of the first.
            assert "0 trials to run" in project.launch().output

    (tmp_path / "rows.txt").write_text("3")
    assert f"although {tmp_path}/rows.txt changed" in project.launch("--keep-results").output
    assert project.reasons() == {}


def test_a_passed_value_counts_and_so_does_a_variable_that_has_been_set_since(small):
    script = "import os; log(n=len(os.environ.get('DATA' + 'SET', '')))"
    small.jobs({"passed": script}, {"passed": {"pass_env": ["DATASET"]}})
    for name in ("mnist", "cifar10"):
        small.launch(env=os.environ | {"DATASET": name})
        assert small.trial().metric_n == len(name)
    assert "0 trials to run" in small.launch(env=os.environ | {"DATASET": "mnist"}).output

    small.jobs({"unset": script})
    small.launch()
    assert "pass_env" in small.launch(env=os.environ | {"DATASET": "mnist"}, expect=None).output


def test_a_new_name_counts_for_code_that_reads_the_date(small):
    small.write(".gitignore", "ignored/\n")
    for folder in ("daily", "ignored"):
        small.write(f"{folder}/1.csv", "1")
    dated = "import datetime; datetime.date.today(); "
    small.jobs(
        {
            "dated": dated + "open('daily/1.csv')",
            "dated_ignored": dated + "open('ignored/1.csv')",
            "timed": "import time; time.time(); open('daily/1.csv'); open('ignored/1.csv')",
        }
    )
    small.launch()
    for folder in ("daily", "ignored"):
        small.write(f"{folder}/2.csv", "2")
    assert small.reasons().keys() == {"dated", "dated_ignored"}


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/x").write_text("1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/x"
        server.shutdown()


FETCHES = """
    import urllib.request as web
    web.install_opener(web.build_opener(web.ProxyHandler({})))
"""


def test_a_trial_that_read_from_the_network_runs_at_each_launch(small, server, tmp_path):
    reads = f"log(score=float(web.urlopen('{server}').read()))"
    own = """
        import socket
        with socket.create_server(("127.0.0.1", 0)) as own:
            socket.create_connection(own.getsockname())
    """
    cached = f"import os; web.urlretrieve('{server}', os.environ['KERAS_HOME'] + '/tfjobs-test')"
    # Code under this name stands in for the tracker, which is known by its frames on the stack.
    post = f"web.urlopen('{server}')"
    tracker = f"exec({post!r}, {{'__name__': 'mlflow.store', 'web': web}})"
    scripts = {
        "reads": reads,
        "untracked": reads,
        "aged": reads,
        "cached": cached,
        "tracked": tracker,
    }
    small.defaults["network"] = "host"
    small.jobs(
        {name: f"{FETCHES}    {code}" for name, code in scripts.items()} | {"own": own},
        {"aged": {"max_age": "1h"}, "untracked": {"env": {"TFJOBS_TRACK_READS": "0"}}},
    )
    env = os.environ | {"KERAS_HOME": str(tmp_path / "keras")}
    (tmp_path / "keras").mkdir()
    assert "reads: it reads from the network (127.0.0.1:" in small.launch(env=env).output
    assert small.reasons().keys() == {"reads", "untracked"}
    (tmp_path / "served/x").write_text("2")
    small.launch(env=env)
    assert list(small.table().metric_score[:3]) == [2, 2, 1]


def test_an_interrupted_launch_keeps_what_it_had_read_from_the_network(project, server):
    waits = "import os, time\nwhile not os.path.exists('gate/open'): time.sleep(0.02)"
    project.jobs(
        {"reads": f"{FETCHES}    web.urlopen('{server}')", "waits": waits},
        {"waits": {"outputs": ["gate"]}},
    )
    launcher = project.start()
    wait_until(lambda: list(project.results.glob("trials/reads-*/*/*/outcome.json")))
    launcher.send_signal(signal.SIGINT)
    assert launcher.wait() == 130
    project.write("gate/open", "")
    assert "1 trial to run, 1 done already" in project.launch().output
    assert project.reasons().keys() == {"reads"}
