"""Describes the public API as text. Run it to print what public_api.txt should hold."""

import argparse
import contextlib
import inspect
import pkgutil
from importlib import import_module
from unittest import mock

import tokenwire
from tokenwire import _cli


def is_public(name):
    return not name.startswith("_")


def parameters(function):
    """The signature without annotations, whose spelling differs between Pythons."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare))


def is_ours(kind):
    return kind.__module__.startswith("tokenwire")


def is_exported(kind):
    package = import_module(kind.__module__.partition("._")[0])
    return not is_ours(kind) or kind.__name__ in package.__all__


def describe_class(path, kind):
    own = [vars(base) for base in kind.__mro__ if is_ours(base)]
    built = any("__init__" in members or "__new__" in members for members in own)
    signature = parameters(kind) if built and not getattr(kind, "_is_protocol", False) else ""
    bases = [base.__name__ for base in kind.__bases__ if is_exported(base)]
    yield f"class {path}{signature}: {', '.join(bases)}".removesuffix(": object").removesuffix(": ")
    fields = set(getattr(kind, "__dataclass_fields__", ())) if signature else set()
    for name in sorted({name for members in own for name in members if is_public(name)} - fields):
        member = getattr(kind, name)
        yield f"    .{name}{parameters(member) if inspect.isroutine(member) else ''}"


def describe_module(module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if module is not tokenwire and value is getattr(tokenwire, name, None):
            yield f"{path} is tokenwire.{name}"
        elif inspect.isclass(value):
            yield from describe_class(path, value)
        else:
            yield f"{path}{parameters(value)}" if callable(value) else f"{path} = {value!r}"


def describe_commands():
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse,
        contextlib.suppress(SystemExit),
    ):
        parse.side_effect = SystemExit
        _cli.main([])
    [commands] = parse.call_args.args[0]._subparsers._group_actions
    for name, parser in commands.choices.items():
        options = ("/".join(each.option_strings) or each.metavar for each in parser._actions)
        yield f"$ tokenwire {name} {' '.join(options)}"


def describe():
    found = (each.name for each in pkgutil.walk_packages(tokenwire.__path__, "tokenwire."))
    names = sorted(name for name in found if all(map(is_public, name.split("."))))
    modules = [tokenwire, *map(import_module, names)]
    return [*(line for module in modules for line in describe_module(module)), *describe_commands()]


if __name__ == "__main__":
    print("\n".join(describe()))
