"""Everything public explains itself: in `help()`, in an editor and in `--help`."""

import ast
import builtins
import inspect
import pkgutil
import re
from functools import cache

import pytest
from public_api import command_parsers, is_ours, is_public
from stub_docstrings import PUBLIC_PATHS, STUB, definitions, with_docstrings

import tokenwire
from tokenwire import loadgen


def entries(text, *sections):
    """The names that a Google-style docstring explains in these sections."""
    bodies = re.findall(rf"^(?:{'|'.join(sections)}):\n((?: +.*\n?)+)", text, re.M)
    return set(re.findall(r"^    \**(\w+): \S", "\n".join(bodies), re.M))


@cache
def docstring(value):
    text = (
        inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    )
    # A dataclass without a docstring is given its signature as one.
    return "" if not text or re.match(r"\w+\(", text) else text


def explained(value):
    """The arguments and attributes that a docstring explains. A class's bases count too."""
    owners = filter(is_ours, value.__mro__) if inspect.isclass(value) else [value]
    return {name for each in owners for name in entries(docstring(each), "Args", "Attributes")}


def arguments(value):
    try:
        names = inspect.signature(value).parameters
    except (TypeError, ValueError):
        # It is a property, or a class without a constructor of its own.
        return set()
    is_protocol = getattr(value, "_is_protocol", False)
    return set() if is_protocol else set(filter(is_public, names)) - {"self"}


def faults(owner, name):
    value = getattr(owner, name)
    if not (callable(value) or inspect.isdatadescriptor(value)) or inspect.ismemberdescriptor(
        value
    ):
        # A constant or a field has no docstring of its own.
        return [] if name in explained(owner) else ["is missing from its owner's Attributes"]
    text, taken = docstring(value), arguments(value)
    found = [] if text.partition("\n")[0].endswith(".") else ["has no one-line summary"]
    found += [f"does not explain {each}" for each in sorted(taken - explained(value))]
    found += [f"does not take {each}" for each in sorted(entries(text, "Args") - taken)]
    for error in sorted(entries(text, "Raises")):
        if not any(hasattr(module, error) for module in (builtins, tokenwire, loadgen)):
            found.append(f"cannot raise {error}")
    return found


def test_every_public_name_has_a_docstring_that_explains_its_arguments():
    found = {}
    for path in PUBLIC_PATHS:
        owner, _, name = path.rpartition(".")
        found[path] = faults(pkgutil.resolve_name(owner), name)
    assert len(found) > 100
    assert {path: each for path, each in found.items() if each} == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Adds.\n\nArgs:\n    a: One.\n    **rest: More.\n\nRaises:\n    StreamError: If.", []),
        (None, ["has no one-line summary", "does not explain a", "does not explain rest"]),
        ("Adds a.\n\nArgs:\n    rest: Unlike\n        a: this.", ["does not explain a"]),
        ("Adds.\n\nArgs:\n    a: One.\n    b: Two.\n    rest: More.", ["does not take b"]),
        ("Adds.\n\nArgs:\n    a: A.\n    rest: B.\nRaises:\n    Oops: If.", ["cannot raise Oops"]),
    ],
)
def test_faults_in_a_docstring_are_found(text, expected):
    class Owner:
        def add(self, a, **rest): ...

    Owner.add.__doc__ = text
    assert faults(Owner, "add") == expected


def stale(source):
    pairs = definitions(ast.parse(source))
    return [node.name for node, text in pairs if (ast.get_docstring(node) or "") != text]


def test_the_stub_has_the_native_docstrings():
    assert stale(STUB.read_text("utf-8")) == [], "run: python tests/project/stub_docstrings.py"


def test_docstrings_are_copied_into_a_stub():
    source = (
        "class StopMatcher:\n"
        "    @property\n"
        "    def matched(self): ...\n"
        "    def push(self, text):\n"
        '        """An older text."""\n'
    )
    assert stale(source) == ["StopMatcher", "matched", "push"]
    copied = with_docstrings(source)
    assert stale(copied) == []
    assert with_docstrings(copied) == copied


@pytest.mark.parametrize("command", command_parsers())
def test_each_option_of_a_command_is_explained_by_more_than_its_default(command):
    for action in command_parsers()[command]._actions:
        assert len((action.help or "").partition("default:")[0].split()) >= 4, action.dest
