"""`"network": "host"`, against a server that the test starts on loopback."""

import http.server
import threading
from types import SimpleNamespace

import pytest

from support import Project
from tfjobs.core.errors import MachineError
from tfjobs.executors.docker import loopback
from tfjobs.executors.docker.info import EngineInfo
from tfjobs.executors.kubernetes.refusals import in_the_manifest
from tfjobs.executors.slurm.cluster import Cluster
from tfjobs.manifest.load import load_manifest

SCRIPT = """
    import http.client
    from tfjobs_worker import log
    connection = http.client.HTTPConnection("127.0.0.1", {port})
    connection.request("GET", "/")
    rows = int(connection.getresponse().read())
    print("rows:", rows)
    log(rows=rows)
"""


class Rows(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"42")


@pytest.fixture
def port():
    with http.server.HTTPServer(("127.0.0.1", 0), Rows) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_a_trial_and_its_debugging_reach_a_server_on_loopback(tmp_path, executor, port):
    project = Project(tmp_path / "project", executor)
    project.job(SCRIPT.format(port=port), network="host")
    project.launch()
    assert project.trial().metric_rows == 42
    (project.root / "manifest.json").unlink()  # The results alone must know the key.
    where = ("--out", project.results, project.trial().trial_id)
    assert "rows: 42" in project.run("debug", *where, "--executor", executor).output


@pytest.mark.parametrize(
    ("traits", "advice"),
    [
        ({"details": "Docker Desktop, kernel 6"}, "Turn on host networking"),
        ({"is_rootless": True}, "Rootless Docker"),
        ({}, "virtual machine"),
    ],
)
def test_an_engine_with_another_loopback_is_refused(monkeypatch, tmp_path, traits, advice):
    monkeypatch.setattr(loopback, "run_errand", lambda *_, **__: b"")
    monkeypatch.setattr(loopback, "_PATIENCE_S", 0.01)
    engine = SimpleNamespace(info=EngineInfo("28", 2, 2**33, "amd64", **traits))
    with pytest.raises(MachineError, match=advice):
        loopback.require_host_loopback(engine, "image", tmp_path)


def test_another_word_for_the_network_is_refused(project):
    project.job("", network="bridge")
    assert 'network: use true, false, or "host"' in project.launch(expect=2).output


def test_clusters_refuse_the_key(project):
    project.job("", network="host")
    manifest = load_manifest(project.root / "manifest.json")
    [job] = manifest.jobs
    nodes = SimpleNamespace(_all_nodes=[], _settings=manifest.slurm)
    for [(place, problem)] in (Cluster.refusals(nodes, job), in_the_manifest(job, manifest, None)):
        assert place == ("network",) and "cannot reach this machine's loopback" in problem


def test_a_container_that_misses_a_server_on_loopback_is_told_the_key(tmp_path, engine, port):
    project = Project(tmp_path / "project", "docker")
    project.job(SCRIPT.format(port=port))
    assert 'needs "network": "host"' in project.launch(expect=1).output
