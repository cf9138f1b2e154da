"""Notes as they are stored, today and by earlier formats."""

import pytest

from tfjobs.core.notes import Note
from tfjobs.store.serialization import from_plain, to_plain


@pytest.mark.parametrize("text", ["train: it leaks.", "x was not recorded: why", "a: b: c\nd", ""])
def test_a_note_that_was_stored_as_text_is_printed_as_it_was(text):
    assert str(from_plain(text, Note)) == text


def test_a_stored_note_keeps_its_parts():
    note = Note("shell-failed", "it failed.", place="a.ipynb, cell 1, line 2").for_job("train")
    assert from_plain(to_plain(note), Note) == note
    assert str(note) == "train: a.ipynb, cell 1, line 2: it failed."
