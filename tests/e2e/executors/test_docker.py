"""What only containers can do."""

import io
import json
import os
import subprocess
import sys

import pytest

import tfjobs
from support import BASE_IMAGE, ROOT, wait_until, without_engine
from tfjobs import executors
from tfjobs.executors.docker import settings


def test_containers_are_fenced_in(on_docker):
    on_docker.gated(1, network=False, resources={"cpus": 1, "memory": "300MiB"})
    launcher = on_docker.start()
    wait_until(on_docker.starts)
    [container] = on_docker.containers()
    status = container.exec_run("cat /proc/1/status /proc/net/dev").output.decode()
    (on_docker.gate / "open").touch()
    launcher.communicate()

    host = container.attrs["HostConfig"]
    assert (host["Memory"], host["MemorySwap"], host["NanoCpus"]) == (300 << 20, 300 << 20, 10**9)
    assert host["NetworkMode"] == "none"
    assert container.labels["tfjobs.trial"] == on_docker.trial().trial_id
    assert "CapEff:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert not any("docker.sock" in str(mount) for mount in container.attrs["Mounts"])


def test_docker_kill_is_reported_as_killed(on_docker):
    on_docker.gated(1)
    launcher = on_docker.start()
    wait_until(on_docker.starts)
    on_docker.containers()[0].kill()
    launcher.communicate()
    assert (launcher.returncode, on_docker.trial().cause) == (1, "killed")


def restart_the_engine(how):
    for command in (how, "start"):
        subprocess.run([ROOT / "scripts" / "test-engine", command], check=True, capture_output=True)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_launch_rides_out_an_engine_restart(on_docker, needs, how):
    needs(os.environ.get("TFJOBS_TEST_ENGINE_DIR"), "the engine of scripts/test-engine")
    # Docker 20 tidies up after every earlier container as it starts, which can outlast a launcher.
    restart_the_engine("stop")
    on_docker.gated(2)
    (on_docker.gate / "open-0").touch()
    launcher = on_docker.start("--parallel", "1")
    wait_until(lambda: len(on_docker.starts()) == 2)
    restart_the_engine(how)
    wait_until(lambda: on_docker.starts()[1] == 2 or launcher.poll() is not None)
    (on_docker.gate / "open").touch()

    assert "lost, going on" in launcher.communicate()[0]
    assert (launcher.returncode, on_docker.starts()) == (0, {0: 1, 1: 2})


def test_a_write_that_would_vanish_fails_and_says_why(on_docker):
    on_docker.job("open('/tmp/scratch', 'w').close()\nopen('/opt/model.keras', 'w')")
    on_docker.launch(expect=1)
    assert "'/opt/model.keras'" in on_docker.trial().error
    assert '"outputs"' in on_docker.trial().error


def test_files_belong_to_a_caller_who_is_not_root(on_docker, engine, needs):
    needs(os.geteuid() == 0, "root, to act as someone else")
    on_docker.job("import getpass\nopen('made', 'w').write(getpass.getuser())")
    image = on_docker.run("build").stdout.split()[-1]
    # The launcher stays root, to reach the engine and its own code, but claims to be another user.
    pose = (
        "import os; os.umask(0); os.getuid = os.getgid = lambda: 4321; "
        "from tfjobs.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", pose, "launch", "-q"], cwd=on_docker.root, check=True)

    assert on_docker.trial().image == image
    assert (on_docker.files() / "made").stat().st_uid == 4321


def test_results_made_with_docker_never_fall_back(on_docker, monkeypatch):
    on_docker.job("")
    on_docker.launch()
    with monkeypatch.context() as hidden:
        hidden.setattr(os, "environ", without_engine())
        hidden.setattr(settings, "DEFAULT_SOCKET", on_docker.root / "none.sock")
        assert executors.resolve("auto", None) == "process"
        with pytest.raises(tfjobs.MachineError, match="no Docker engine is set up"):
            tfjobs.launch(on_docker.root / "manifest.json", fresh=True)
    assert json.loads((on_docker.results / "tfjobs.json").read_text())["executor"] == "docker"


def test_requirements_and_apt_go_on_top_of_the_same_tensorflow(on_docker, engine):
    on_docker.write("requirements.txt", "# pinned\ntensorflow>=2.16\ntabulate==0.9.0")
    on_docker.write(
        "train.py",
        """
        import importlib.util, shutil
        def train():
            has_tabulate = bool(importlib.util.find_spec("tabulate"))
            return {"pip": has_tabulate, "apt": bool(shutil.which("ed"))}
        """,
    )
    software = {"requirements": "requirements.txt", "apt": ["ed"]}
    on_docker.defaults = {"run": "train.py:train"}
    on_docker.manifest({"name": "plain"}, {"name": "more", "software": software})
    on_docker.launch()

    trials = on_docker.table()
    assert trials[["metric_pip", "metric_apt"]].values.tolist() == [[False, False], [True, True]]
    plain, more = (engine.images.get(tag).attrs for tag in trials.image)
    assert more["RootFS"]["Layers"][: len(plain["RootFS"]["Layers"])] == plain["RootFS"]["Layers"]
    assert more["Size"] - plain["Size"] < plain["Size"] / 10

    on_docker.manifest({"name": "plain"})
    on_docker.launch()
    offered = on_docker.run("clean", "--images").stdout
    assert (trials.image[1] in offered, f"{trials.image[0]}\n" in offered) == (True, False)


def test_bundled_bytecode_is_never_out_of_date_and_shadows_nothing(on_docker, engine):
    on_docker.write("opt_einsum/__init__.py", "")
    on_docker.write("opt_einsum/paths.py", "MINE = True")
    on_docker.write(
        "train.py",
        """
        import absl.logging.converter as converter, idna.package_data, opt_einsum.paths
        def train():
            return {
                "bundled": type(converter.__loader__).__name__ != "SourceFileLoader",
                "idna": idna.package_data.__version__,
                "mine": opt_einsum.paths.MINE,
            }
        """,
    )
    on_docker.defaults = {"run": "train.py:train"}
    on_docker.manifest({"name": "plain"})
    ours = on_docker.run("build").stdout.split()[-1]
    edit = "sed -i '$a __version__ = \"edited\"' /opt/venv/lib/*/site-packages/idna/package_data.py"
    recipe = f"FROM {ours}\nRUN {edit}\n"
    engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag="tfjobs-test-edited", rm=True)
    on_docker.manifest(
        {"name": "plain"},
        {"name": "older", "software": {"requirements": ["idna==3.7"]}},
        {"name": "edited", "software": {"image": "tfjobs-test-edited"}},
    )
    on_docker.launch()

    trials = on_docker.table()
    assert trials.metric_bundled.tolist() == [True, True, False]
    assert trials.metric_idna[0] not in ("3.7", "edited")
    assert trials.metric_idna[1:].tolist() == ["3.7", "edited"]
    assert trials.metric_mine.all()


def test_a_requirement_that_does_not_exist_exits_3(on_docker):
    on_docker.job("", software={"requirements": ["tabulate==99"]})
    said = on_docker.launch(expect=3).stderr
    assert "could not be built" in said
    assert "tabulate==99" in said


def test_a_ready_image_gets_what_it_lacks(on_docker, engine):
    recipe = f'FROM {BASE_IMAGE}\nENV MINE=1\nUSER nobody\nENTRYPOINT ["false"]\n'
    engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag="tfjobs-test-ready", rm=True)
    script = "import os\ndef train(): return {'mine': int(os.environ['MINE'])}"
    on_docker.job(script, run="train.py:train", software={"image": "tfjobs-test-ready"})
    on_docker.launch()
    assert tuple(on_docker.trial()[["metric_mine", "allocator"]]) == (1, "tcmalloc")


def test_under_another_python_trials_find_the_worker_compiled(on_docker, engine):
    on_docker.job("pass")
    image = on_docker.run("build", "--executor=docker").stdout.split()[-1]
    retag = "import sys; sys.implementation.cache_tag = 'other'"
    recipe = f"""FROM {image}
        ENV PYTHON_VERSION=3.99.0
        RUN cd /opt/venv/lib/*/site-packages && echo "{retag}" > other.pth"""
    engine.images.build(fileobj=io.BytesIO(recipe.encode()), tag="tfjobs-test-other", rm=True)
    script = """
        import os, tfjobs_worker as worker
        assert worker.__cached__.endswith(".other.pyc") and os.path.exists(worker.__cached__)
    """
    on_docker.job(script, software={"image": "tfjobs-test-other"})
    on_docker.launch()
    assert on_docker.trial().status == "succeeded"
