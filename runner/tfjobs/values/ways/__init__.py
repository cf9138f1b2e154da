"""The ways in which a value can arrive. Each finds `Setting`s in a project.

A name is looked for among the flags and constants of `top_level`, and then in one group of ways
after another. So a new way must come late if it is not to change what manifests mean.
"""

import functools
from contextlib import suppress
from dataclasses import replace

from tfjobs_worker.protocol import plain_name, quantity_of

from . import classes, config_files, dicts, functions, hydra, keras_calls, loops
from .base import Context, Setting, Unroutable, WatchedSetting, Way, listed

_ORDER: tuple[tuple[Way, ...], ...] = (
    (hydra.find,),
    (config_files.find,),
    (dicts.find, classes.find),
    (functions.find,),
    (loops.find,),
)


class Settings:
    """The settings of one job's project, found when they are first asked for."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @functools.cached_property
    def _groups(self) -> list[list[Setting]]:
        return [[found for way in ways for found in way(self.context)] for ways in _ORDER]

    @functools.cached_property
    def _of_keras(self) -> list[Setting]:
        return list(keras_calls.find(self.context))

    @property
    def all(self) -> list[Setting]:
        return [setting for group in (*self._groups, self._of_keras) for setting in group]

    def named(self, name: str) -> Setting | None:
        """Returns the setting that a name means. Raises Unroutable if it cannot be used."""
        for group in self._groups:
            if setting := _the_one(name, [s for s in group if self._may_take(s, name)]):
                return setting
        setting = self.of_keras(name)
        for unread in () if setting else (s for s in self.all if s.answers_to(name)):
            if not unread.is_read:
                place = f"{unread.name} at {unread.places[0]}"
                raise Unroutable(f"would have no effect: nothing reads {place}")
        return setting

    def _may_take(self, setting: Setting, name: str) -> bool:
        if not (setting.is_read and setting.answers_to(name)):
            return False
        if "." in name or not quantity_of(name):
            return True
        if plain_name(name) == "epochs" and self.context.keras.is_apart_from_the_length(name):
            return False
        # A list under `epochs` or `lr` is a history or a search space. A key that nothing reads
        # by name is a record of what was done, if the Keras calls spell their argument out.
        if isinstance(setting, WatchedSetting) and not setting.reads:
            of_keras = keras_calls.for_short_name(self.context, name)
            if of_keras and of_keras.is_written_out:
                return False
        return not isinstance(setting.default, list | tuple | dict)

    def of_keras(self, name: str) -> Setting | None:
        """Returns the argument of a Keras call that a name means."""
        if short := keras_calls.for_short_name(self.context, name):
            return _usable(short)
        name = name.removesuffix(".lr") + ".learning_rate" * name.endswith(".lr")
        matching = (setting for setting in self._of_keras if setting.answers_to(name))
        return _the_one(name, [s for s in matching if "[" in name or "[" not in s.name])

    def unless_a_flag_takes_it(self, name: str) -> Setting | None:
        """Returns where a name goes if the flags that the text does not show lack it."""
        with suppress(Unroutable):
            is_meant = "." in name or keras_calls.for_short_name(self.context, name)
            if is_meant and isinstance(setting := self.of_keras(name), keras_calls.KerasSetting):
                return replace(setting, unless_a_flag_takes_it=True)
        return None


def _the_one(name: str, matching: list[Setting]) -> Setting | None:
    matching = [s for s in matching if plain_name(s.name) == plain_name(name)] or matching
    matching = [s for s in matching if s.name == name] or matching
    if len(matching) > 1:
        names = (f"{setting.name!r} at {setting.places[0]}" for setting in matching)
        raise Unroutable(f"could mean {listed(names, 'or')}; use the full name")
    return _usable(matching[0]) if matching else None


def _usable(setting: Setting) -> Setting:
    if setting.problem:
        raise Unroutable(setting.problem)
    return setting
