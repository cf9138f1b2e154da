"""Handing values to argparse, click and absl, wherever their flags are defined.

Values are set while the parser runs, not spelt out in `sys.argv`: that is how `false`, `null` and
lists keep their types. A flag's own conversion and checks still apply.
"""

from __future__ import annotations

from typing import Any, NoReturn

from ..integrations.imports import after_import
from ..patching import patch
from ..recording.arrivals import is_a_number
from .values import Values


def install(values: Values) -> None:
    after_import("argparse", lambda module: _patch_argparse(module, values))
    after_import("click.core", lambda module: _patch_click(module, values))
    after_import("typer._click.core", lambda module: _patch_click(module, values))
    after_import("absl.flags._flagvalues", lambda module: _patch_absl(module, values))


def _as_typed(value: Any) -> Any:
    """Returns a number as someone would type it, since `int` must accept JSON's float 1e3."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    return str(value) if is_a_number(value) else value


def _refuse(name: str, value: Any, reason: object) -> NoReturn:
    raise ValueError(f"the flag {name} does not accept {value!r}: {reason}") from None


def _require_on_or_off(name: str, value: Any) -> bool:
    if value not in (True, False):
        _refuse(name, value, "it is an on/off flag, so give true or false")
    return bool(value)


def _patch_argparse(argparse: Any, values: Values) -> None:
    # Since Python 3.12.7 every way of parsing passes through a private twin.
    method = "_parse_known_args2"
    if not hasattr(argparse.ArgumentParser, method):
        method = "parse_known_args"
    never = (argparse._HelpAction, argparse._VersionAction)

    @patch(argparse.ArgumentParser, method)
    def parse_with_values(
        parser: Any, args: Any = None, namespace: Any = None, *more: Any, **options: Any
    ) -> Any:
        given = {}
        for action in parser._actions:
            names = [*action.option_strings, action.dest]
            if isinstance(action, argparse._SubParsersAction):
                if command := values.take([action.dest, "command"]):
                    args = [str(command[1])]
            elif not isinstance(action, never) and (found := values.take(names)):
                given[action] = found
        # `--amp` and `--no-amp` share a destination: the flag that was named decides.
        named = {action.dest for action, (name, _) in given.items() if name != action.dest}
        actions, groups = parser._actions, parser._mutually_exclusive_groups
        parser._actions = [action for action in actions if action not in given]
        parser._mutually_exclusive_groups = [
            group for group in groups if given.keys().isdisjoint(group._group_actions)
        ]
        try:
            namespace, rest = parse_with_values.original(parser, args, namespace, *more, **options)
        finally:
            parser._actions, parser._mutually_exclusive_groups = actions, groups
        for action, (name, value) in given.items():
            if name != action.dest or action.dest not in named:
                _set_argparse_value(argparse, parser, namespace, action, name, value)
                values.watch(action.dest, namespace, action.dest)
        return namespace, rest


def _set_argparse_value(
    argparse: Any, parser: Any, namespace: Any, action: Any, name: str, value: Any
) -> None:
    def convert(item: Any) -> Any:
        if action.type is None:
            item = _as_typed(item) if isinstance(action.default, str) else item
        elif action.type is bool:
            item = _require_on_or_off(name, item)
        elif isinstance(item, bool) and action.type in (int, float):
            item = action.type(item)
        elif isinstance(item, str) or is_a_number(item):
            item = parser._get_value(action, _as_typed(item))
        parser._check_value(action, item)
        return item

    if not hasattr(namespace, action.dest) and action.default is not argparse.SUPPRESS:
        setattr(namespace, action.dest, action.default)
    if value is None:
        setattr(namespace, action.dest, None)
    elif action.nargs == 0:
        _set_argparse_switch(argparse, parser, namespace, action, name, value)
    else:
        appends = isinstance(action, argparse._AppendAction)
        takes_several = appends or action.nargs not in (None, "?")
        items = value if isinstance(value, list) else [value]
        if isinstance(action.nargs, int) and not appends and len(items) != action.nargs:
            _refuse(name, value, f"it takes a list of {action.nargs}")
        try:
            value = [convert(item) for item in items] if takes_several else convert(value)
        except argparse.ArgumentError as error:
            _refuse(name, value, error.message)
        if appends:
            setattr(namespace, action.dest, value)
        else:
            action(parser, namespace, value, name if action.option_strings else None)


def _set_argparse_switch(
    argparse: Any, parser: Any, namespace: Any, action: Any, name: str, value: Any
) -> None:
    stores_constant = isinstance(action, argparse._StoreConstAction)
    stores_bool = stores_constant and isinstance(action.const, bool)
    if isinstance(action, argparse._CountAction):
        setattr(namespace, action.dest, int(value))
    elif stores_constant and name == action.dest:
        setattr(namespace, name, _require_on_or_off(name, value) if stores_bool else value)
    elif isinstance(action, argparse.BooleanOptionalAction):
        negated = name.startswith("--no-") and f"--{name[5:]}" in action.option_strings
        setattr(namespace, action.dest, _require_on_or_off(name, value) != negated)
    elif _require_on_or_off(name, value):
        action(parser, namespace, [], name)
    elif stores_bool:
        setattr(namespace, action.dest, not action.const)


def _patch_click(click: Any, values: Values) -> None:
    @patch(click.Parameter, "handle_parse_result")
    def handle_with_values(parameter: Any, context: Any, opts: Any, args: Any) -> Any:
        handle = handle_with_values.original
        names = [parameter.name, *parameter.opts, *parameter.secondary_opts]
        found = values.take(names) if parameter.expose_value else None
        if found is None:
            return handle(parameter, context, opts, args)
        name, value = found
        if value is None:
            context.params[parameter.name] = None
            return None, args
        if getattr(parameter, "is_bool_flag", False):
            value = _require_on_or_off(name, value)
            turns_off = name in parameter.secondary_opts or (
                name != parameter.name and not parameter.secondary_opts and not parameter.flag_value
            )
            return handle(parameter, context, {**opts, parameter.name: value != turns_off}, args)
        if (parameter.multiple or parameter.nargs != 1) and not isinstance(value, list):
            value = [value]
        typed = [_as_typed(v) for v in value] if isinstance(value, list) else _as_typed(value)
        result = handle(parameter, context, {**opts, parameter.name: typed}, args)
        # With no type and no default click makes text of everything.
        untyped = parameter.type.name == "text" and not isinstance(parameter.default, str)
        if untyped and parameter.callback is None:
            several = parameter.multiple or parameter.nargs != 1
            context.params[parameter.name] = tuple(value) if several else value
        return result


def _patch_absl(absl: Any, values: Values) -> None:
    @patch(absl.FlagValues, "__call__")
    def parse_with_values(flags: Any, *args: Any, **kwargs: Any) -> Any:
        for module, defined in flags.flags_by_module_dict().items():
            if not module.startswith(("absl.", "tensorflow.")):
                for flag in defined:
                    if found := values.take([flag.name]):
                        _set_absl_value(flag, found[1])
                        values.watch(flag.name, flag, "value")
        return parse_with_values.original(flags, *args, **kwargs)


def _set_absl_value(flag: Any, value: Any) -> None:
    flag.unparse()
    if value is None:
        flag.value = None
    else:
        flag.parse([_as_typed(v) for v in value] if isinstance(value, list) else _as_typed(value))
    flag.using_default_value = False
