import inspect
import sys
from types import ModuleType

import pytest

from tfjobs_worker import patching
from tfjobs_worker.patching import PatchOrder, guarded, patch, patch_inherited


@pytest.fixture(autouse=True)
def notes(monkeypatch):
    notes = []
    for name, fresh in {"_applied": {}, "skipped": [], "_reported": set()}.items():
        monkeypatch.setattr(patching, name, fresh)
    monkeypatch.setattr(patching, "_report", notes.append)
    return notes


@pytest.fixture
def library():
    library = ModuleType("library")
    exec("def score(rows, scale=2):\n    return ['library']", vars(library))
    return library


def test_a_wrapper_has_the_originals_signature_and_is_called_directly(library):
    @patch(library, "score")
    def wrapper(*args, **kwargs):
        return sys._getframe(1), wrapper.original(*args, **kwargs)

    assert library.score([]) == (sys._getframe(), ["library"])
    assert str(inspect.signature(library.score)) == "(rows, scale=2)"
    assert (library.score.__module__, library.score.__name__) == ("library", "score")


@pytest.mark.parametrize("applied", ["Oab", "aOb", "abO"])
def test_the_outermost_patch_is_so_whenever_it_is_applied(library, applied):
    def add(label):
        @patch(library, "score", PatchOrder.OUTERMOST if label == "O" else PatchOrder.DEFAULT)
        def wrapper(rows):
            return [label, *wrapper.original(rows)]

    for label in applied:
        add(label)
    assert library.score([]) == ["O", "b", "a", "library"]


def test_a_property_keeps_its_setter_and_an_inherited_method_its_class():
    class Base:
        size = property(lambda self: self.stored, lambda self, n: setattr(self, "stored", n))

        def fit(self):
            return 1

    class Model(Base): ...

    size = patch(Base, "size")(lambda self: size.original(self) + 1)
    fit = patch_inherited(Model, "fit")(lambda self: fit.original(self) + 1)
    model = Model()
    model.size = 4
    assert (model.size, model.fit(), "fit" in vars(Model)) == (5, 2, False)


def test_a_missing_target_is_skipped_and_reported_once(library, notes):
    for _ in range(2):
        patch(library, "gone")(lambda: None)
    assert not hasattr(library, "gone")
    assert len(notes) == 1
    assert "library.gone" in notes[0]


def test_a_fault_in_recording_is_reported_and_does_not_hide_the_scripts_error(notes):
    with pytest.raises(ValueError, match="the script's"):
        try:
            raise ValueError("the script's")
        finally:
            with guarded("record the winner"):
                raise KeyError
    assert notes == ["tfjobs could not record the winner (KeyError)."]
