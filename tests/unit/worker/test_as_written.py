"""Tracebacks and pdb show the user's lines, not the calls that tfjobs wrapped around them."""

import ast

import pytest

from tfjobs.values import rewrite
from tfjobs_worker import user_code
from tfjobs_worker.protocol.hook_calls import as_written
from tfjobs_worker.run import failures
from tfjobs_worker.run.debugger import Debugger


def wrapped(source, quote="'"):
    nodes = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Subscript | ast.Attribute))
    edits = [rewrite.wrap(node, "read", "optim.lr", "3", quote=quote) for node in nodes]
    return rewrite.edited(source, edits).decode()


@pytest.mark.parametrize("quote", "'\"")
@pytest.mark.parametrize(
    "source",
    [
        'assert c["optim"]["lr"] == 1, c',
        "model.fit(x, epochs=f(c[')'], (1, 2)))  # Don't (ever",
        r"print('a, ', 'it\'s ('.upper(), c[g(1)])",
    ],
)
def test_a_wrapped_line_is_shown_as_it_was(source, quote):
    assert wrapped(source, quote) != source
    assert as_written(wrapped(source, quote)) == source


def test_only_the_marks_under_a_wrapped_line_go():
    text = "    get_ipython().display(f(x))\n      ~^^^\n    a / b\n    ~~^~~\n"
    assert as_written(text) == "    f(x)\n    a / b\n    ~~^~~\n"


def test_the_log_the_summary_and_pdb_show_the_users_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(user_code, "_current", user_code.UserCode(str(tmp_path)))
    path = tmp_path / "train.py"
    path.write_text("1 / " + wrapped("c['lr']") + "\n")
    with pytest.raises(ZeroDivisionError) as caught:
        exec(compile("1 / 0", str(path), "exec"))

    failures.print_traceback(caught.value)
    assert "\n    1 / c['lr']\nZeroDivisionError" in capsys.readouterr().err
    [frame] = failures.own_frames(caught.value)
    assert failures.describe(frame) == "train.py:1: 1 / c['lr']"
    debugger = Debugger()
    debugger.reset()
    debugger.setup(None, caught.tb)
    debugger.onecmd("list")
    assert "->\t1 / c['lr']\n" in capsys.readouterr().out
