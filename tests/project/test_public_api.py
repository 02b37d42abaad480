import argparse
from dataclasses import field, make_dataclass

import pytest
from public_api import (
    describe,
    describe_call,
    describe_class,
    describe_command,
    listed,
    write_list,
)


def test_the_public_api_keeps_every_listed_promise():
    """A line that is no longer true means that users' programs break, and need an upgrade step."""
    assert sorted(listed() - describe()) == [], "to drop them: python tests/project/public_api.py"


def test_the_public_api_grows_only_on_purpose():
    assert sorted(describe() - listed()) == [], "to add them: python tests/project/public_api.py"


def change(before, after):
    before, after = set(before), set(after)
    return "break" if before - after else "addition" if after - before else "none"


def function(parameters):
    namespace = {}
    exec(f"def f({parameters}): ...", namespace)
    return describe_call("f", namespace["f"])


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ("a: int | str, b, c=1, d=2, *, e=3, f=4", "none"),
        ("a: int, b, c=1, d=2, *, f=4, e=3", "none"),
        ("a: int, b, c=1, d=2, *, e=3, f=4, _private=0", "none"),
        ("a: int, b, c=1, d=2, *, new=0, e=3, f=4", "addition"),
        ("a: int, b, c=1, d=2, new=0, *, e=3, f=4", "addition"),
        ("a: int, b, c=1, d=2, *, e=3, f=4, **options", "addition"),
        ("a: int, b, new, c=1, d=2, *, e=3, f=4", "break"),
        ("a: int, b, c=1, d=2, *, e=3, f=4, new", "break"),
        ("a: int, b, new=0, c=1, d=2, *, e=3, f=4", "break"),
        ("b, a: int, c=1, d=2, *, e=3, f=4", "break"),
        ("a: int, b, d=2, c=1, *, e=3, f=4", "break"),
        ("a: int, renamed, c=1, d=2, *, e=3, f=4", "break"),
        ("a: int, b, c=1, renamed=2, *, e=3, f=4", "break"),
        ("a: int, b, c=1, *, e=3, f=4", "break"),
        ("a: int, b, c=1, d=2, *, e=3", "break"),
        ("a: int, b, c=1, *, d=2, e=3, f=4", "break"),
        ("a: int, b, /, c=1, d=2, *, e=3, f=4", "break"),
        ("a: int, b, c=0, d=2, *, e=3, f=4", "break"),
        ("a: int, b, c=1, d=2, *, e=0, f=4", "break"),
    ],
)
def test_changes_to_a_function(after, verdict):
    assert change(function("a: int, b, c=1, d=2, *, e=3, f=4"), function(after)) == verdict


def record(**defaults):
    fields = [(name, int, field(default=value)) for name, value in defaults.items()]
    kind = make_dataclass("Record", fields, slots=True)
    kind.__module__ = "tokenwire"
    return describe_class("Record", kind)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ({"a": 1, "b": 2, "new": 0}, "addition"),
        ({"a": 1, "new": 0, "b": 2}, "break"),
        ({"a": 1, "b": 0}, "break"),
        ({"a": 1}, "break"),
    ],
)
def test_changes_to_a_dataclass(after, verdict):
    assert change(record(a=1, b=2), record(**after)) == verdict


def command(arguments):
    parser = argparse.ArgumentParser()
    for name, options in arguments.items():
        if options is not None:
            parser.add_argument(name, **options)
    return describe_command("run", parser)


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        ({"--new": {}}, "addition"),
        ({"new": {"nargs": "?"}}, "addition"),
        ({"--api": {"default": "a", "choices": "abc"}}, "addition"),
        ({"--api": {"default": "a", "choices": "a"}}, "break"),
        ({"--api": {"default": "b", "choices": "ab"}}, "break"),
        ({"--api": None}, "break"),
        ({"--new": {"required": True}}, "break"),
        ({"new": {}}, "break"),
    ],
)
def test_changes_to_a_command(changed, verdict):
    before = {"url": {}, "--api": {"default": "a", "choices": "ab"}}
    assert change(command(before), command(before | changed)) == verdict


def test_writing_the_list_names_the_lines_that_it_loses(tmp_path):
    file = tmp_path / "list.txt"
    file.write_text("gone\nkept\n")
    assert write_list({"kept", "added"}, file) == ["gone"]
    assert file.read_text() == "added\nkept\n"
