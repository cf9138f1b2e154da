"""The named engines of scripts/test-engine, and projects that their users launch."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker

from support import ROOT, TFJOBS, Project

SCRIPT = ROOT / "scripts" / "test-engine"
SMALL_IMAGE = "tfjobs-test-small"


class NamedEngine:
    """Making one starts the engine, unless it runs already."""

    def __init__(self, name):
        started = subprocess.run([SCRIPT, "start", name], capture_output=True, text=True)
        assert started.returncode == 0, started.stderr
        self.name, self.is_rootless = name, name.endswith("rootless")
        self.as_its_user = [SCRIPT, "run", name]
        ask = [*self.as_its_user, "sh", "-c", 'id -u; echo "$DOCKER_HOST"']
        uid, self.address = subprocess.check_output(ask, text=True).splitlines()
        self.uid, self.client = int(uid), docker.DockerClient(self.address, version="auto")

    @contextmanager
    def project(self, folder="project"):
        """It is outside pytest's folders, which only root may enter."""
        with tempfile.TemporaryDirectory() as parent:
            os.chown(parent, self.uid, -1)
            yield EngineProject(Path(parent, folder), self)


class EngineProject(Project):
    def __init__(self, root, engine):
        super().__init__(root, "docker", software={"image": SMALL_IMAGE})
        self.engine, self.command = engine, [*engine.as_its_user, *TFJOBS]
        self.gate.mkdir()
        for folder in (self.root, self.gate):
            shutil.chown(folder, engine.uid)

    def containers(self):
        label = {"label": f"tfjobs.results={self.results}"}
        return self.engine.client.api.containers(all=True, filters=label)
