"""The cluster of scripts/test-kubernetes as its administrator sees it, and projects on it."""

import json
import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import requests
import yaml
from filelock import FileLock

from engines import SCRIPT, SMALL_IMAGE
from support import ROOT, Project, wait_until
from tfjobs_worker.protocol.transport.bucket import Bucket

NEEDED = "the Kubernetes from scripts/test-kubernetes"
_GROUPS = {
    "jobs": "apis/batch/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
}
_OF_THE_CLUSTER = ("namespaces", "nodes", "persistentvolumes")
# These pods mostly sleep, and tests that run side by side must not wait for each other's cores.
SMALL_REQUESTS = {"name": "trial", "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}


def cluster_state():
    """Returns the folder of the running test cluster, or None. No other cluster is ever used."""
    state = Path(os.environ.get("TFJOBS_TEST_KUBERNETES_DIR", os.devnull), "state")
    is_selected = os.environ.get("KUBECONFIG") == str(state / "tester.conf")
    return state if is_selected and (state / "ready").exists() else None


class Namespace:
    """A new namespace that enforces `restricted`, where the tester has only the docs' Role."""

    def __init__(self):
        self.state, self.name = cluster_state(), f"test-{uuid.uuid4().hex[:8]}"
        config = yaml.safe_load((self.state / "admin.conf").read_text())
        self._server = config["clusters"][0]["cluster"]["server"]
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, str(self.state / "tls.crt")
        self.session.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("namespaces", {"metadata": {"name": self.name, "labels": level}})
        self.create(
            "roles", yaml.safe_load((ROOT / "docs/reference/kubernetes-role.yaml").read_text())
        )
        binding = {
            "metadata": {"name": "tester"},
            "roleRef": {"kind": "Role", "name": "tfjobs"},
            "subjects": [{"kind": "User", "name": "tester"}],
        }
        self.create("rolebindings", binding)
        wait_until(lambda: self.list("serviceaccounts"))

    def url(self, path):
        kind = path.partition("/")[0]
        within = "" if kind in _OF_THE_CLUSTER else f"namespaces/{self.name}/"
        return f"{self._server}/{_GROUPS.get(kind, 'api/v1')}/{within}{path}"

    def request(self, method, path, **options):
        answer = self.session.request(method, self.url(path), timeout=60, **options)
        if not answer.ok and (method, answer.status_code) != ("DELETE", 404):
            raise requests.HTTPError(answer.text, response=answer)
        return answer.json()

    def create(self, kind, body):
        return self.request("POST", kind, json=body)

    def patch(self, path, changes):
        kind = {"Content-Type": "application/merge-patch+json"}
        return self.request("PATCH", path, json=changes, headers=kind)

    def list(self, kind):
        return self.request("GET", kind)["items"]

    def running_pods(self):
        pods = (p for p in self.list("pods") if "deletionTimestamp" not in p["metadata"])
        return sorted(
            pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"
        )

    def delete_pod(self, name, *, by_force=False):
        self.request("DELETE", f"pods/{name}", params={"gracePeriodSeconds": 0} if by_force else {})

    def claim(self, name, folder):
        """Makes a claim that is bound to a folder of this machine."""
        shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}, **shared}
        self.create("persistentvolumes", {"metadata": {"name": self.name}, "spec": volume})
        wish = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": self.name, **shared}
        self.create("persistentvolumeclaims", {"metadata": {"name": name}, "spec": wish})
        wait_until(lambda: self.list("persistentvolumeclaims")[0]["status"]["phase"] == "Bound")

    def delete(self):
        self.request("DELETE", f"namespaces/{self.name}")
        self.request("DELETE", f"persistentvolumes/{self.name}")


class PodProject(Project):
    """Its trials run in an image without TensorFlow, and its `outputs` are on a claim."""

    def __init__(self, root, **defaults):
        super().__init__(root, "kubernetes", **{"software": {"image": SMALL_IMAGE}, **defaults})
        self.namespace = Namespace()
        folder, _, options = os.environ["TFJOBS_KUBERNETES_STORE"].partition("?")
        self._bucket = Bucket(f"{folder}?{options}")
        self.block = {
            "namespace": self.namespace.name,
            "store": f"{folder}/{self.namespace.name}?{options}",
            "pod": {"containers": [SMALL_REQUESTS]},
        }
        self._has_a_claim = False

    def manifest(self, *jobs, **top):
        written = (path for job in jobs for path in job.get("outputs", ()))
        claims = {path: self.on_the_claim(path) for path in written}
        return super().manifest(*jobs, kubernetes={"claims": claims, **self.block}, **top)

    def on_the_claim(self, written):
        """Makes the folder, and returns how `claims` names it."""
        if not self._has_a_claim:
            self.namespace.claim("shared", self.root.parent)
            self._has_a_claim = True
        folder = (self.root / written).resolve()
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        return f"shared/{folder.relative_to(self.root.parent)}"

    def stored(self):
        """Returns the keys of its objects in the store."""
        return sorted(self._bucket.sizes(self.namespace.name))

    def in_the_namespace(self):
        kinds = ("jobs", "pods", "secrets")
        return [(kind, o["metadata"]["name"]) for kind in kinds for o in self.namespace.list(kind)]

    def kill_every_trial(self):
        for job in self.namespace.list("jobs"):
            path = f"jobs/{job['metadata']['name']}"
            self.namespace.request("DELETE", path, params={"propagationPolicy": "Background"})
        wait_until(lambda: not self.namespace.list("pods"))

    def outcomes(self):
        paths = self.results.glob("trials/*/*/*/outcome.json")
        in_order = sorted(paths, key=lambda p: (p.parts[:-2], int(p.parent.name.partition("-")[2])))
        return [json.loads(path.read_text()) for path in in_order]

    def assert_nothing_is_left(self):
        assert self.namespace.list("jobs") == []
        wait_until(lambda: not self.in_the_namespace())  # The cluster deletes what a Job owned.
        assert [key for key in self.stored() if "/shared/" not in key] == []


def put_the_image_on_the_node():
    """Builds, pushes and pulls it once, so that no test's clock runs meanwhile."""
    state = cluster_state()
    with FileLock(state / "first-launch.lock"):
        if (state / "has-the-image").exists():
            return
        subprocess.run([SCRIPT, "build-small"], check=True)
        first = PodProject(state / "first-launch")
        first.job("")
        first.launch("--fresh")
        first.namespace.delete()
        (state / "has-the-image").touch()


@contextmanager
def pod_project(root, needs, **defaults):
    needs(cluster_state(), NEEDED)
    put_the_image_on_the_node()
    project = PodProject(root, **defaults)
    try:
        yield project
    finally:
        project.namespace.delete()
