"""Copies the native module's docstrings into its stub, where editors look for them.

The text is written in the `///` comments of rust/bindings. Build, and then run this file.
"""

import ast
import inspect
import re
import textwrap
from pathlib import Path

from public_api import listed

from tokenwire import _native

STUB = Path(__file__).parents[2] / "python/tokenwire/_native.pyi"
PUBLIC_PATHS = sorted({re.match(r"[\w.]+", line)[0] for line in listed() if line[0] != "$"})


def definitions(node, owner=_native):
    """Yields each public class and function of the stub, with its docstring at run time."""
    names = {path.rpartition(".")[2] for path in PUBLIC_PATHS}
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef) and child.name in names:
            member = getattr(owner, child.name)
            yield child, inspect.cleandoc(member.__doc__ or "")
            if isinstance(child, ast.ClassDef):
                yield from definitions(child, member)


def with_docstrings(source):
    lines = source.split("\n")
    # From the end, so that an edit moves no line that is still to come.
    for node, text in reversed(list(definitions(ast.parse(source)))):
        first, indent = node.body[0], " " * (node.col_offset + 4)
        ending = '\n"""' if "\n" in text else '"""'
        body = textwrap.indent(f'"""{text}{ending}', indent)
        if ast.get_docstring(node) is not None:
            lines[first.lineno - 1 : first.end_lineno] = [body if text else f"{indent}..."]
        elif text and isinstance(first, ast.Expr):
            lines[first.lineno - 1] = f"{lines[first.lineno - 1].removesuffix(' ...')}\n{body}"
        elif text:
            lines[node.lineno - 1] += f"\n{body}\n"
    return "\n".join(lines)


if __name__ == "__main__":
    STUB.write_text(with_docstrings(STUB.read_text("utf-8")), "utf-8", newline="\n")
