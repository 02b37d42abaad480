"""The modules of Rust and of Python import each other in one direction only."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

RUST = Path(__file__).parents[2] / "rust"
PYTHON = Path(__file__).parents[2] / "python"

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
    "prompt",
    "api",
    "pipeline",
]


# A room of the Python package may import only from the rows before its own. "" is the package's
# front. The extension imports nothing while it loads.
ROOMS = [
    {"_native"},
    {"_types"},
    {"protocol"},
    {"_calls"},
    {""},
    {"asgi", "loadgen", "sglang", "vllm"},
    {"testing"},
    {"_cli", "_pytest_plugin"},
    {"__main__"},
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


def python_imports(source, known):
    """Yields each of the `known` modules that a source imports, even lazily or only for types."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name in known)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for each in node.names:
                name = f"{node.module}.{each.name}"
                yield from [it for it in (name, node.module) if it in known][:1]


def python_modules():
    """Maps the name of each module of the package to those that it imports."""
    files = {
        ".".join(file.relative_to(PYTHON).with_suffix("").parts).removesuffix(".__init__"): file
        for file in PYTHON.rglob("*.py")
    }
    known = {*files, "tokenwire._native"}
    return {name: set(python_imports(it.read_text("utf-8"), known)) for name, it in files.items()}


def room(module):
    return (module + ".").split(".")[1]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a.b, os", {"a.b"}),
        ("from a import b", {"a.b"}),
        ("from a import b, Name", {"a.b", "a"}),
        ("if TYPE_CHECKING:\n    from a.b import Name", {"a.b"}),
        ("def f():\n    import a", {"a"}),
    ],
)
def test_python_imports_are_found_in_any_spelling(source, expected):
    assert set(python_imports(source, {"a", "a.b"})) == expected


def test_each_room_imports_only_from_those_below():
    rows = {name: row for row, names in enumerate(ROOMS) for name in names}
    found = python_modules()
    assert {*map(room, found), "_native"} == rows.keys()
    wrong = [
        (module, other)
        for module, others in found.items()
        for other in others
        if room(other) != room(module) and rows[room(other)] >= rows[room(module)]
    ]
    assert wrong == []


def test_python_has_no_import_circle():
    graphlib.TopologicalSorter(python_modules()).prepare()


def test_the_extension_imports_python_in_one_module():
    importing = [
        file.name
        for file in (RUST / "bindings/src").rglob("*.rs")
        if re.search(r"(\.|::)import\(|import_exception!", file.read_text("utf-8"))
    ]
    assert importing == ["imports.rs"]
    # Above its values and steps, it may call only into a module that needs nothing of ours.
    found = python_modules()
    named = re.findall(
        r'"(tokenwire[\w.]*)"', (RUST / "bindings/src/imports.rs").read_text("utf-8")
    )
    above = [name for name in named if room(name) not in ("_native", "_types", "protocol")]
    assert named
    assert [name for name in above if found[name]] == []
