"""Describes the public API as lines of text. Run it to bring public_api.txt up to date.

Each line is one promise that programs may rely on. A compatible change only adds lines, and a
change that breaks programs takes one away, which needs an upgrade step in the changelog.
Annotations are left out, so a type can be widened. An argument whose name starts with an underscore
is private, like any other such name.
"""

import argparse
import contextlib
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from unittest import mock

import tokenwire
from tokenwire import _cli

LIST = Path(__file__).with_name("public_api.txt")


def is_public(name):
    return not name.startswith("_")


def describe_call(path, function):
    """One line has all required arguments, since one more of them would break every call."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls") and is_public(each.name)
    ]
    required = []
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}(...) takes {each}"
        elif each.default is each.empty:
            required.append(each)
        elif each.kind is each.KEYWORD_ONLY:
            yield f"{path}(...) takes {each}"
        else:
            only = " only" if each.kind is each.POSITIONAL_ONLY else ""
            yield f"{path}(...) takes {each}{only} at position {position}"
    yield f"{path}{inspect.Signature(required)}"


def is_ours(kind):
    return kind.__module__.startswith("tokenwire")


def is_exported(kind):
    package = import_module(kind.__module__.partition("._")[0])
    return not is_ours(kind) or kind.__name__ in package.__all__


def describe_class(path, kind):
    own = [vars(base) for base in kind.__mro__ if is_ours(base)]
    yield f"{path} is a class"
    for base in kind.__bases__:
        if base is not object and is_exported(base):
            yield f"{path} is a subclass of {base.__name__}"
    names = {name for members in own for name in members if is_public(name)}
    built = any("__init__" in members or "__new__" in members for members in own)
    if built and not getattr(kind, "_is_protocol", False):
        yield from describe_call(path, kind)
        # A dataclass's fields are already listed, as its arguments.
        names -= set(getattr(kind, "__dataclass_fields__", ()))
    for name in names:
        if inspect.isroutine(member := getattr(kind, name)):
            yield from describe_call(f"{path}.{name}", member)
        else:
            yield f"{path}.{name}"


def describe_module(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if module is not tokenwire and value is getattr(tokenwire, name, None):
            yield f"{path} is tokenwire.{name}"
        elif inspect.isclass(value):
            yield from describe_class(path, value)
        elif callable(value):
            yield from describe_call(path, value)
        else:
            yield f"{path} = {value!r}"


def describe_command(name, parser):
    command, required = f"$ tokenwire {name}", []
    positionals = [each for each in parser._actions if not each.option_strings]
    for action in parser._actions:
        label = action.metavar or action.dest
        # Pythons differ in whether they call a positional that may be absent required.
        if action.required and action.nargs not in ("?", "*"):
            required.append(action.option_strings[0] if action.option_strings else label)
        elif action in positionals:
            position = positionals.index(action)
            yield f"{command} takes {label}={action.default!r} at position {position}"
        for flag in action.option_strings:
            default = "" if action.nargs == 0 else f"={action.default!r}"
            yield f"{command} takes {flag}{default}"
            yield from (f"{command} takes {flag} {choice}" for choice in action.choices or ())
    yield " ".join([command, *required])


def command_parsers():
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse,
        contextlib.suppress(SystemExit),
    ):
        parse.side_effect = SystemExit
        _cli.main([])
    [commands] = parse.call_args.args[0]._subparsers._group_actions
    return commands.choices


def describe():
    found = (each.name for each in pkgutil.walk_packages(tokenwire.__path__, "tokenwire."))
    names = (name for name in found if all(map(is_public, name.split("."))))
    lines = set()
    for module in (tokenwire, *map(import_module, names)):
        lines.update(describe_module(module))
    for name, parser in command_parsers().items():
        lines.update(describe_command(name, parser))
    return lines


def listed(file=LIST):
    return set(file.read_text("utf-8").splitlines())


def write_list(lines, file=LIST):
    """Returns the lines that the list has lost."""
    before = listed(file)
    file.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8", newline="\n")
    return sorted(before - lines)


if __name__ == "__main__":
    if lost := write_list(describe()):
        print("These lines are gone. Give each an upgrade step in CHANGELOG.md:", *lost, sep="\n")
