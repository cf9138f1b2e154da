"""Counts the Jobs that exist at once, and the requests to the API, for few trials and for many.

The API server, the Job controller, the scheduler and the store are real. The node is simulated: it
starts no container, but reads each pod's order, sends a result for it, and marks the pod as ended.
"""

import argparse
import gzip
import io
import json
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from checking import conclude, launch_in_background, new_folder

from kubernetes_cluster import Namespace, PodProject
from tfjobs_worker.protocol import (
    AttemptFiles,
    ProcessExit,
    Request,
    ScriptEnding,
    events,
    read_record,
    write_record,
)
from tfjobs_worker.protocol.transport.archives import pack
from tfjobs_worker.protocol.transport.bucket import Bucket
from tfjobs_worker.protocol.transport.shipments import SHIPMENT_FILE, Keys, Shipment
from tfjobs_worker.recording.recorder import Journal


def follow(namespace: Namespace, kind: str, on_change: Callable[[str, Any], None]) -> None:
    """Passes on every change from now on. A gap would falsify the count, so it is an error."""
    version = namespace.request("GET", kind)["metadata"]["resourceVersion"]

    def watch() -> None:
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        while True:
            for line in namespace.session.get(
                namespace.url(kind), params=query, stream=True
            ).iter_lines(None):
                change = json.loads(line)
                query["resourceVersion"] = change["object"]["metadata"]["resourceVersion"]
                if change["type"] != "BOOKMARK":
                    on_change(change["type"], change["object"])

    threading.Thread(target=watch, daemon=True).start()


class SimulatedNode:
    def __init__(self, project: PodProject) -> None:
        self._namespace, self._bucket = project.namespace, Bucket(project.block["store"])
        self._name, self._threads = self._namespace.name, ThreadPoolExecutor(4)
        self.runs: dict[str, Any] = {}
        [real] = (
            node for node in self._namespace.list("nodes") if node["metadata"]["name"] == "node"
        )
        labels = {**real["metadata"]["labels"], "kubernetes.io/hostname": self._name}
        room = {"cpu": "1000", "memory": "4Ti", "pods": "1000"}
        status = {"capacity": room, "allocatable": room}
        self._namespace.create(
            "nodes", {"metadata": {"name": self._name, "labels": labels}, "status": status}
        )
        taint = {"key": "simulated", "effect": "NoSchedule"}  # It keeps other pods away.
        self._namespace.patch(f"nodes/{self._name}", {"spec": {"taints": [taint]}})
        project.block["pod"] = {
            "nodeSelector": {"kubernetes.io/hostname": self._name},
            "tolerations": [{"key": "simulated", "operator": "Exists"}],
        }
        follow(self._namespace, "pods", self._on_change)

    def _on_change(self, change: str, pod: Any) -> None:
        if pod["spec"].get("nodeName") and (name := pod["metadata"]["name"]) not in self.runs:
            self.runs[name] = self._threads.submit(self._run, pod)

    def _run(self, pod: Any) -> None:
        keys = Keys(pod["spec"]["containers"][1]["command"][-1])
        with tempfile.TemporaryDirectory() as temporary:
            self._bucket.download(keys.order, Path(temporary))
            [files] = map(AttemptFiles, Path(temporary).glob("run/attempt-*"))
            journal, now = Journal(files.journal), time.time()
            n = read_record(files.request, Request).values["n"]
            journal.append(events.Logged(values={"double": 2 * n}, time=now))
            journal.append(events.End(ScriptEnding.FINISHED))
            write_record(files.exit, ProcessExit(0, None, now, now, 1))
            self._bucket.upload(written := f"{keys.folder}/files", files.folder, [])
            write_record(files.folder / SHIPMENT_FILE, Shipment(files=written))
            files.request.unlink()
            pack(archive := io.BytesIO(), files.folder)
            self._bucket.write(keys.shipment, gzip.compress(archive.getvalue()))
        ended = {
            "state": {"terminated": {"exitCode": 0}},
            "ready": False,
            "image": "",
            "imageID": "",
        }
        statuses = [{"name": each["name"], **ended} for each in pod["spec"]["containers"]]
        status = {"phase": "Succeeded", "containerStatuses": statuses}
        self._namespace.patch(f"pods/{pod['metadata']['name']}/status", {"status": status})

    def remove(self) -> None:
        self._namespace.request("DELETE", f"nodes/{self._name}")


def requests_in(namespace: Namespace) -> Counter[str]:
    """Returns the launcher's requests, from the API server's audit log."""
    with (namespace.state / "requests.jsonl").open() as log:
        ours = (json.loads(line) for line in log if f"/namespaces/{namespace.name}/" in line)
        return Counter(f"{each['verb']} {each['objectRef']['resource']}" for each in ours)


def measure(folder: Path, trials: int, max_queued: int) -> tuple[float, dict[str, bool]]:
    """Returns the requests for each trial, and the checks on this one launch."""
    project = PodProject(folder / str(trials))
    node, counts = SimulatedNode(project), [0]
    steps = {"ADDED": 1, "DELETED": -1, "MODIFIED": 0}
    follow(project.namespace, "jobs", lambda change, _: counts.append(counts[-1] + steps[change]))
    project.block["max_queued"] = max_queued
    project.job("def train(n): return n", run="train.py:train", grid={"n": list(range(trials))})
    launcher = launch_in_background(project)
    try:
        while launcher.poll() is None:
            time.sleep(1)
            for run in list(node.runs.values()):
                if run.done():
                    run.result()  # The launch would wait for ever for a pod that failed here.
    finally:
        launcher.terminate()
        node.remove()
    made, table = requests_in(project.namespace), project.table()
    project.run("clean", "--yes")
    project.namespace.delete()
    print(f"{trials} trials: at most {max(counts)} Jobs, {made.total()} requests: {dict(made)}")
    seen = sum(after > before for before, after in pairwise(counts))
    return made.total() / trials, {
        f"all {trials} have their own result": list(table.metric_double)
        == [2 * n for n in range(trials)],
        f"they took {trials} Jobs and pods": seen == len(node.runs) == trials,
        f"never more than {max_queued} existed": max(counts) <= max_queued,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--max-queued", type=int, default=50)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    folder = new_folder(args.folder)
    few, checks = measure(folder, args.trials // 10, args.max_queued)
    many, more_checks = measure(folder, args.trials, args.max_queued)
    claim = f"requests for each trial do not grow: {few:.3f}, then {many:.3f}"
    conclude({**checks, **more_checks, claim: many <= few})


if __name__ == "__main__":
    main()
