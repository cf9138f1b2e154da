"""What tfjobs writes for other programs to read."""

import itertools
import json
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tfjobs import UsageError
from tfjobs.commands.launching import cron
from tfjobs.tables.columns import column
from tfjobs_worker.protocol import events
from tfjobs_worker.protocol.secrets import Secrets
from tfjobs_worker.supervisor.logfile import LogFile

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("1")


def is_same(first, second):
    both_numbers = {type(first), type(second)} <= {int, float}
    return repr(first) == repr(second) or (both_numbers and first == second)


@given(st.lists(scalars | st.lists(st.integers(), max_size=2), max_size=5))
@example([2**53 + 1, 0.5])
@example([2**53 + 1, None])
def test_a_column_loses_no_value(values):
    stored = column(values).to_pylist()
    for value, cell in zip(values, stored, strict=True):
        assert is_same(value, cell) or is_same(value, json.loads(cell))
    for i, j in itertools.combinations(range(len(values)), 2):
        assert is_same(values[i], values[j]) or not is_same(stored[i], stored[j])


@given(st.lists(st.sampled_from([b"sec", b"ret!", b"s", b"secret!", b" "]), max_size=12))
def test_a_secret_is_hidden_however_it_is_split(tmp_path_factory, chunks):
    path = tmp_path_factory.mktemp("log") / "log"
    log = LogFile(path, Secrets({"TOKEN": "secret!"}))
    for chunk in chunks:
        log.write(chunk)
    log.close()
    assert path.read_bytes() == b"".join(chunks).replace(b"secret!", b"[hidden]")


def test_a_line_that_a_kill_cut_short_is_passed_over(tmp_path):
    (tmp_path / "journal").write_text('{"kind": "note", "text": "a"}\n{"kind": "no')
    assert list(events.read_events(tmp_path / "journal")) == [events.Noted("a")]


@given(st.text("a %\\'\"$`;é#", max_size=8))
def test_a_word_survives_cron_and_the_shell(word):
    quoted = cron.quote(word)
    assert "%" not in quoted.replace("\\%", "")
    assert "\\\\" not in quoted
    command = "printf %s " + quoted.replace("\\%", "%")
    assert subprocess.check_output(["/bin/sh", "-c", command], text=True) == word


def test_schedules():
    times = ["02:30", "2:30 AM", "12am", "11pm", "*/5  1-3 * * mon"]
    expected = ["30 2 * * *", "30 2 * * *", "0 0 * * *", "0 23 * * *", "*/5 1-3 * * mon"]
    assert list(map(cron.schedule, times)) == expected
    for wrong in ("24:00", "2:60", "nightly", "* * * * * rm"):
        with pytest.raises(UsageError):
            cron.schedule(wrong)
