"""The part of an object that Python keeps for it: its `__dict__` and its slots."""

from __future__ import annotations

import functools
import struct
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..handler import Handler, StateFields
from ..user_source import is_users_attribute
from .write_only import DROPPED

_POINTER_BYTES = struct.calcsize("P")
_MANAGED_DICT = 1 << 4  # With this flag a type keeps `__dict__` outside the object's own bytes.


def _own_slots(cls: type) -> list[Any]:
    members = vars(cls).values() if "__slots__" in vars(cls) else ()
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


@functools.cache
def _slots(cls: type) -> list[Any]:
    return [slot for base in cls.__mro__ for slot in _own_slots(base)]


def _slots_of(thing: Any) -> list[Any]:
    cls: type = type(thing)
    return _slots(cls)


def native_base(cls: type) -> type:
    """Returns the nearest base that keeps state in C, which is `object` if none does.

    Such a class makes its instances larger than its slots, dict and weak references explain.
    """
    while base := cls.__base__:
        adds_dict = cls.__dictoffset__ and not base.__dictoffset__
        pointers = len(_own_slots(cls)) + bool(adds_dict and not cls.__flags__ & _MANAGED_DICT)
        pointers += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
        if cls.__basicsize__ - base.__basicsize__ > pointers * _POINTER_BYTES:
            break
        cls = base
    return cls


def instance_dict(thing: Any) -> dict[str, Any]:
    """Returns `__dict__`, without calling a `__getattr__` that the class may have."""
    cls: Any = type(thing)
    with suppress(AttributeError):
        found: dict[str, Any] = cls.__getattribute__(thing, "__dict__")
        return found
    return {}


def attribute_handler(wanted: Callable[[Any, str], bool] | None = None) -> Handler:
    """Returns a handler for all attributes, or for those that `wanted(owner, name)` picks."""

    def read(owner: Any) -> StateFields:
        found = list(instance_dict(owner).items())
        for slot in _slots_of(owner):
            with suppress(AttributeError):
                found.append((slot.__name__, slot.__get__(owner)))
        return StateFields(found if wanted is None else (f for f in found if wanted(owner, f[0])))

    def restore(owner: Any, saved: StateFields) -> None:
        slots, now = {slot.__name__: slot for slot in _slots_of(owner)}, dict(read(owner))
        for name in now:
            slots[name].__delete__(owner) if name in slots else instance_dict(owner).pop(name)
        for name, value in saved:
            if value is DROPPED:  # The replay has made its own bar or figure, or else needs none.
                value = now.get(name, DROPPED)
            if name in slots:
                slots[name].__set__(owner, value)
            else:
                instance_dict(owner)[name] = value

    return Handler(read, restore)


CLASS = Handler(type)
ATTRIBUTES = attribute_handler()
USERS_ATTRIBUTES = attribute_handler(is_users_attribute)
