"""The Python that runs tfjobs and the one that runs a trial may differ, either way."""

import sys
import warnings

import pytest

from tfjobs import UsageError
from tfjobs.commands.debugging.export import with_import
from tfjobs.commands.setup.init import write_manifest
from tfjobs.executors.base import Level
from tfjobs.executors.process import examine_tensorflow
from tfjobs.manifest import Job
from tfjobs.software import environments
from tfjobs.software.wheels import Machine
from tfjobs.values.program import Program
from tfjobs.values.routing import route_job
from tfjobs_worker.run import failures

THIS = "Python {}.{}".format(*sys.version_info)
NEWER = "later syntax = 1\n"  # No Python reads this, as 3.11 does not read `type Rate = float`.


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("import helper", "helper.py"),
        ("import sys\nsys.path.append('lib')\nimport helper", "lib/helper.py"),
        ("", "train.py"),
    ],
)
def test_each_file_whose_seed_cannot_be_set_is_named(script, path):
    sources = {"train.py": script.encode(), path: f"SEED = 1\n{NEWER}".encode()}
    routes = route_job(sources, Job.model_construct(name="j", run="train.py"))
    [warning] = map(str, routes.warnings)
    assert warning.startswith(f"{path}:2: {THIS} cannot read this")
    assert "seed" in warning
    assert ("install tfjobs on" in warning) == (sys.version_info < (3, 13))


def test_init_names_the_python_that_cannot_read_a_file(tmp_path):
    (tmp_path / "helper.py").write_text(NEWER)
    (tmp_path / "train.py").write_text("import helper")
    with pytest.raises(UsageError, match=f"helper.py:1: {THIS} cannot read this"):
        write_manifest(tmp_path, tmp_path / "helper.py")
    _, [note] = write_manifest(tmp_path, tmp_path / "train.py")
    assert note.text.startswith(f"helper.py:1: {THIS} cannot read this")


def test_init_does_not_show_the_warnings_of_a_setup_script(tmp_path):
    (tmp_path / "setup.py").write_text(r"setup(install_requires=['xlrd'], version=find('\d'))")
    (tmp_path / "train.py").write_text("")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        write_manifest(tmp_path, tmp_path / "train.py")
    assert "xlrd" in (tmp_path / "manifest.json").read_text()
    assert not [each for each in shown if "escape" in str(each.message)]


def test_the_standard_library_is_that_of_the_trials():
    program = Program.read({"t.py": b"import imghdr, distutils.util, compression, os"}, "t.py")
    assert program.third_party == {"compression"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f'"""A\ndoc."""\n{NEWER}', f'"""A\ndoc."""; import first\n{NEWER}'),
        (f"from a import (\n b)\n{NEWER}", f"import first; from a import (\n b)\n{NEWER}"),
        (f"# Why.\n@a\ndef f():\n  {NEWER}", f"# Why.\nimport first\n@a\ndef f():\n  {NEWER}"),
        (NEWER, f"import first\n{NEWER}"),
        ("# Nothing.", "# Nothing."),
    ],
)
def test_an_export_sets_its_values_first_in_a_script_of_newer_syntax(script, expected):
    assert with_import(script.encode(), "first").decode() == expected


def test_a_trial_names_the_python_that_cannot_read_its_script(monkeypatch, capsys):
    with pytest.raises(SyntaxError) as raised:
        compile(NEWER, "train.py", "exec")
    assert failures.last_line(raised.value).endswith(f"(train.py, line 1) in {THIS}")
    monkeypatch.setattr(failures.user_code, "is_workers", lambda _path: True)
    failures.print_traceback(raised.value)
    assert capsys.readouterr().err.startswith('  File "train.py", line 1')


@pytest.mark.parametrize(
    ("on_path", "chosen"),
    [(["3.1", "3.12", "3.97"], "3.12"), (["3.1", "3.97"], "3.97"), ([], None)],
)
def test_trials_get_the_python_of_the_images_or_else_the_newest(monkeypatch, on_path, chosen):
    monkeypatch.setattr(environments, "pythons_for", lambda _: ("3.1", "3.12", "3.97"))
    monkeypatch.setattr(environments, "_THIS", "3.98")
    monkeypatch.setattr(environments, "_is_installed", on_path.__contains__)
    assert environments.python_version_for("2.22.0") == chosen


def test_uv_says_which_pythons_are_installed(monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.base_prefix}/bin")
    assert environments._is_installed(THIS.split()[1])
    assert not environments._is_installed("3.98")


def test_doctor_says_what_a_first_launch_would_lack(monkeypatch):
    monkeypatch.setattr("tfjobs.executors.process.installed_tensorflow", lambda: None)
    monkeypatch.setattr(Machine, "this", lambda: Machine("linux", is_arm=False))
    monkeypatch.setattr(environments, "pythons_for", lambda _: (THIS.split()[1],))
    assert examine_tensorflow().text.endswith(f"makes a venv with {THIS}")
    monkeypatch.setattr(environments, "pythons_for", lambda _: ("3.98",))
    found = examine_tensorflow()
    assert found.level == Level.NOTE
    assert "needs Python 3.98" in found.text
    assert "conda create" in found.text
    monkeypatch.setattr(Machine, "this", lambda: Machine("darwin", is_arm=False))
    assert "Intel Macs" in examine_tensorflow().text
