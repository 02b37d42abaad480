"""The Rust modules import each other in one direction only."""

import graphlib
import re
from pathlib import Path

import pytest

RUST = Path(__file__).parents[2] / "rust"

# A module of the core may import only from those before it.
LAYERS = [
    "cuts",
    "limits",
    "error",
    "syntax",
    "tokens",
    "model",
    "markup",
    "decode",
    "api",
    "pipeline",
]


def expand(tree):
    """Lists the paths in a `use` tree, so that `a::{b, c}` gives `a::b` and `a::c`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        tree = tree.replace(group[0], paths, 1)
    return tree.split(",")


def imports(module, source):
    """Yields each path within its own crate that a module names, from the crate's root."""
    code = re.sub(r"(?m)^\s*//.*", "", source.partition("#[cfg(test)]\nmod tests {")[0])
    for tree in re.findall(r"\b(?:crate|super)::[\w:]*(?:(?<=::)\{[^;]*\})?", code):
        for path in expand(tree):
            parts = path.split("::")
            levels_up = parts.count("super")
            yield (*module[:-levels_up], *parts[levels_up:]) if levels_up else tuple(parts[1:])


def modules(crate):
    """Maps the path of each module below a crate's root to the paths that it imports."""
    root = RUST / crate / "src"
    found = {}
    for file in sorted(root.rglob("*.rs")):
        module = tuple(
            part for part in file.relative_to(root).with_suffix("").parts if part != "mod"
        )
        if module != ("lib",):
            found[module] = set(imports(module, file.read_text(encoding="utf-8")))
    assert found
    return found


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("use crate::a::B;", {"a::B"}),
        ("use crate::{\n    a::{b, C},\n    d,\n};", {"a::b", "a::C", "d"}),
        ("use super::super::chat::B;", {"api::chat::B"}),
        ("use super::{a, super::b};", {"api::sglang::a", "api::b"}),
        ("if crate::a::f(x) { super::g() }", {"a::f", "api::sglang::g"}),
        ("/// See [`crate::a`].\npub(crate) fn f() {}", set()),
    ],
)
def test_imports_are_found_in_any_spelling(source, expected):
    found = imports(("api", "sglang", "read"), source)
    assert {"::".join(path) for path in found} == expected


def test_each_layer_imports_only_from_those_below():
    core = modules("core")
    assert {module[0] for module in core} == set(LAYERS)
    upward = [
        (module, path)
        for module, paths in core.items()
        for path in paths
        if path[0] in LAYERS[LAYERS.index(module[0]) + 1 :]
    ]
    assert upward == []


def test_apis_never_import_each_other():
    folders = (RUST / "core/src/api").iterdir()
    apis = {("api", folder.name) for folder in folders if folder.is_dir()}
    assert len(apis) > 1
    # `turns` is what the apis share. They may import it, and it may import none of them.
    private = apis - {("api", "turns"), ("api", "request")}
    sideways = [
        (module, path)
        for module, paths in modules("core").items()
        for path in paths
        if module[:2] in apis and path[:2] in private - {module[:2]}
    ]
    assert sideways == []


def test_the_bindings_have_no_import_circle():
    graph = graphlib.TopologicalSorter()
    for (name, *_), paths in modules("bindings").items():
        graph.add(name, *(path[0] for path in paths if path[0] != name))
    graph.prepare()  # This raises a CycleError that lists the circle.
