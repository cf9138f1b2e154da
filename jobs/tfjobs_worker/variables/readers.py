"""Telling the user's reads of the environment from those that a library makes for itself."""

from __future__ import annotations

import opcode
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType

from .. import user_code
from ..user_code import package_of_frame
from .copies import names_looked_up

# These modules read whichever variable their caller names.
_GO_BETWEENS = (
    *("os", "collections.abc", "_collections_abc", "collections", "posixpath", "string", "copy"),
    "tfjobs_worker.run.colab",
)
# Within a `tf.function`, these make the calls of the user's code.
_AUTOGRAPH_CALLERS = ("converted_call", "_call_unconverted", "_fall_back_unconverted")
# These packages read the variables that the user has declared as settings.
_SETTINGS_READERS = {
    *("configargparse", "decouple", "dotenv", "dynaconf", "environ", "environs", "envparse"),
    *("jsonargparse", "starlette"),
}
_BEHIND_THEM = {
    *_SETTINGS_READERS,
    *("antlr4", "click", "hydra", "omegaconf", "pydantic", "pydantic_settings", "typer"),
    *(sys.stdlib_module_names - {"importlib"}),
    "tfjobs_worker",
}


def users_frame_behind(frame: FrameType) -> FrameType | None:
    """Returns the frame for which this one reads a variable, if that is the user's."""
    frame = _past_go_betweens(frame)
    if _is_users(frame):
        return frame
    module, function = _module_of(frame), frame.f_code.co_name
    reads_a_setting = (
        package_of_frame(frame) in _SETTINGS_READERS
        or module.startswith("omegaconf.resolvers")
        or (package_of_frame(frame) in ("click", "typer") and function == "resolve_envvar_value")
    )
    return _past_settings_readers(frame) if reads_a_setting else None


def users_frame_behind_a_shell(frame: FrameType) -> FrameType | None:
    """Returns the frame for which this one starts a shell, if that is the user's."""
    while frame.f_back and _module_of(frame) == "subprocess":
        frame = frame.f_back
    return users_frame_behind(frame)


def looked_up_in_a_copy(frame: FrameType) -> Iterator[tuple[FrameType, str, bool]]:
    """Yields what the user's code will look for among all the variables that this frame lists.

    Each comes with the user's frame, and with whether its case is ignored.
    """
    frame = _past_go_betweens(frame)
    if _is_users(frame):
        for name in names_looked_up(frame.f_code.co_filename, frame.f_lineno):
            yield frame, name, False
    elif package_of_frame(frame) == "pydantic_settings" and (
        users := _past_settings_readers(frame)
    ):
        yield from ((users, *field) for field in _fields_of_the_settings(frame))


def expanded_by_a_shell(command: str) -> list[str]:
    """Returns the variables that a shell command reads and does not set itself."""
    unquoted = re.sub(r"""\\.|'[^']*'|("(?:\\.|[^"])*")""", lambda found: found[1] or "", command)
    own = re.findall(r"(?<![\w{-])(\w+)(?:=| in )", unquoted)
    return [name for name in re.findall(r"\$\{?([A-Za-z_]\w*)", unquoted) if name not in own]


def only_removes(frame: FrameType) -> bool:
    """Tells whether the frame is that of `os.environ.pop`, and its caller drops the value."""
    if frame.f_code.co_name != "pop" or _is_users(frame) or not (caller := frame.f_back):
        return False
    following = filter(None, caller.f_code.co_code[caller.f_lasti + 2 :: 2])  # Caches are zeros.
    return next(following, None) == opcode.opmap["POP_TOP"]


def _fields_of_the_settings(frame: FrameType | None) -> list[tuple[str, bool]]:
    """pydantic-settings copies the environment first, so its source is asked what it will read."""
    while frame and frame.f_code.co_name != "_load_env_vars":
        frame = frame.f_back
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # Another release may differ.
        source = frame.f_locals["self"]  # type: ignore[union-attr]
        names = []
        for field_name, field in source.settings_cls.model_fields.items():
            for _, name, _ in source._extract_field_info(field, field_name):
                names.append(name)
                if source.env_nested_delimiter and hasattr(field.annotation, "model_fields"):
                    names.append(f"{name}{source.env_nested_delimiter}*")
        return [(n, False) if source.case_sensitive else (n.upper(), True) for n in names]
    return []


def _past_go_betweens(frame: FrameType) -> FrameType:
    while frame.f_back and (
        _module_of(frame) in _GO_BETWEENS or frame.f_code.co_name in _AUTOGRAPH_CALLERS
    ):
        frame = frame.f_back
    return frame


def _past_settings_readers(frame: FrameType) -> FrameType | None:
    """Returns None if another library uses them. The worker may, to call the user's command."""
    while not _is_users(frame):
        if frame.f_code.co_name == "run_entry" and package_of_frame(frame) == "tfjobs_worker":
            break
        if package_of_frame(frame) not in _BEHIND_THEM or frame.f_back is None:
            return None
        frame = frame.f_back
    return frame


def _is_users(frame: FrameType) -> bool:
    code = user_code.current()
    is_a_command = _module_of(frame) == "__main__" and "__file__" not in frame.f_globals
    return code.has_frame(frame) or code.defines(frame) or is_a_command


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
