#!/usr/bin/env python3
"""Usage: read_stub.py STUB HEADER

Writes the stub's docstrings and parameter lists as C macros, so that each stands in one place.
"""

import ast
import json
import sys
from collections.abc import Iterator
from pathlib import Path


def parameters_of(function: ast.FunctionDef) -> tuple[list[str], list[str]]:
    """Those that may be given by position, and those that must be given by name."""
    positional = [each.arg for each in function.args.posonlyargs + function.args.args]
    return (
        [name for name in positional if name not in ("self", "cls")],
        [each.arg for each in function.args.kwonlyargs],
    )


def text_signature(function: ast.FunctionDef, name: str) -> str:
    """The first lines of a docstring, from which inspect.signature reads."""
    for each in ast.walk(function.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    text = ast.unparse(function.args).removeprefix("cls, ").replace("self", "$self")
    return f"{name}({text})\n--\n\n"


def describe(owner: ast.Module | ast.ClassDef, prefix: str) -> Iterator[str]:
    for function in owner.body:
        if not isinstance(function, ast.FunctionDef):
            continue
        name = function.name
        text = ast.get_docstring(function) or ""
        if not text and name.endswith("_async"):
            text = f"Like `{name.removesuffix('_async')}`, but returns a Request."
        if name == "__new__" and isinstance(owner, ast.ClassDef):
            name, text = owner.name, ast.get_docstring(owner) or ""
        if "property" not in map(ast.unparse, function.decorator_list):
            text = text_signature(function, name) + text
        positional, named = parameters_of(function)
        required = len(positional) - len(function.args.defaults)
        listed = ", ".join(f"ARG_{each}" for each in positional + named) or "0"
        yield f"#define DOC_{prefix}{name} {json.dumps(text)}"
        yield (
            f'#define SIGNATURE_{prefix}{name} {{"{name}", {required}, {len(positional)}, '
            f"{len(positional + named)}, {{{listed}}}}}"
        )


def main(stub: str, header: str) -> None:
    module = ast.parse(Path(stub).read_text(encoding="utf-8"))
    functions = [each for each in ast.walk(module) if isinstance(each, ast.FunctionDef)]
    names = sorted({name for each in functions for kind in parameters_of(each) for name in kind})
    lines = ["#pragma once", "#define PARAMETERS(X) " + " ".join(f"X({name})" for name in names)]
    lines += describe(module, "")
    for each in module.body:
        if isinstance(each, ast.ClassDef):
            lines.append(f"#define DOC_{each.name} {json.dumps(ast.get_docstring(each))}")
            lines += describe(each, f"{each.name}_")
    Path(header).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
