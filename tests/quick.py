"""A pytest plugin: `--quick` chooses tests by a rule, and keeps TensorFlow from them."""

import os
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
WITHOUT_TENSORFLOW = TESTS / "fixtures" / "without_tensorflow"
SERVICES = {"engine", "cluster"}
PASSED = "tfjobs/quick-passed"  # A key in pytest's cache.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no TensorFlow and no engine")
    parser.addoption("--after-quick", action="store_true", help="omit what --quick last passed")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: part of --quick, though not in tests/unit")
    config.addinivalue_line("markers", "slow: left out of --quick")
    if config.getoption("quick"):
        sys.path.insert(0, str(WITHOUT_TENSORFLOW))
        paths = (str(WITHOUT_TENSORFLOW), os.environ.get("PYTHONPATH"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _is_a_unit_test(path):
    return "unit" in (path.parent.name, path.parent.parent.name)


def pytest_ignore_collect(collection_path, config):
    """Spares importing the files that hold no quick test."""
    path = collection_path
    if config.getoption("quick") and path.match("test_*.py") and not _is_a_unit_test(path):
        return "mark.quick" not in path.read_text() or None
    return None


def _is_quick(item):
    chosen = _is_a_unit_test(item.path) or item.get_closest_marker("quick")
    return chosen and not item.get_closest_marker("slow") and SERVICES.isdisjoint(item.fixturenames)


def _keep(is_kept, config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)


@pytest.hookimpl(trylast=True)  # By then, xdist has added its group to each id.
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        _keep(_is_quick, config, items)
    elif config.getoption("after_quick"):
        passed = set(config.cache.get(PASSED, []))
        _keep(lambda item: item.nodeid not in passed, config, items)


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("quick") and hasattr(config, "cache"):
        passed = terminalreporter.stats.get("passed", [])
        config.cache.set(PASSED, [report.nodeid for report in passed])


def pytest_fixture_setup(fixturedef, request):
    if request.config.getoption("quick") and fixturedef.argname in SERVICES:
        pytest.fail(f"a quick test asked for the {fixturedef.argname}; mark it slow")


@pytest.fixture(scope="session", autouse=True)
def no_quick_trial_loads_tensorflow(request, tmp_path_factory):
    """Trials do not inherit PYTHONPATH, so their records are looked at afterwards."""
    yield
    if request.config.getoption("quick"):
        outcomes = tmp_path_factory.getbasetemp().glob("**/attempt-*/outcome.json")
        loaded = [str(path) for path in outcomes if b"tensorflow_version" in path.read_bytes()]
        assert not loaded, f"quick tests ran TensorFlow; mark them slow: {loaded}"
