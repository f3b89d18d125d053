"""The names that a rule may use, read from source files without running them."""

from __future__ import annotations

import ast
import importlib.machinery
import inspect
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from codegen import paths
from codegen.diagnostics import CodegenError, Reporter, suggestion
from codegen.model import DTYPES, Manifest

# For each module that rules may name: the line that imports it, and its file inside jax.
MODULES = {
    "math": ("import math", None),
    "jax": ("import jax", None),
    "jnp": ("import jax.numpy as jnp", "numpy/__init__.py"),
    "lax": ("from jax import lax", "lax/__init__.py"),
    "special": ("from jax.scipy import special", "scipy/special.py"),
}
CONSTANTS = {name: f"jnp.{name}" for name in DTYPES} | {
    "bool": "jnp.bool_",
    "inf": "math.inf",
    "nan": "math.nan",
    "pi": "math.pi",
}
BUILTINS = frozenset(
    ["abs", "all", "any", "bool", "complex", "enumerate", "float", "int", "isinstance", "len", "list", "max", "min", "range", "reversed", "round", "set", "sorted", "sum", "tuple", "zip"]
)


@dataclass(frozen=True)
class Helper:
    module: str
    name: str
    # None for a constant, or a function whose decorator may change its arguments.
    signature: inspect.Signature | None = None
    promotes: bool = False
    # Whether it is a dynamic rule that computes the result itself.
    finishes: bool = False
    # Whether it is a check that raises its own error.
    returns_nothing: bool = False

    @property
    def code(self) -> str:
        return f"{self.module}.{self.name}"

    @property
    def takes_result(self) -> bool:
        parameter = self.signature.parameters.get("result") if self.signature else None
        return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY


def _signature(arguments: ast.arguments) -> inspect.Signature:
    kind = inspect.Parameter
    positional = [(each, kind.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, kind.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    required = len(positional) - len(arguments.defaults)
    parameters = [
        kind(each.arg, how, default=kind.empty if index < required else ...)
        for index, (each, how) in enumerate(positional)
    ]
    if arguments.vararg:
        parameters.append(kind(arguments.vararg.arg, kind.VAR_POSITIONAL))
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults):
        parameters.append(kind(each.arg, kind.KEYWORD_ONLY, default=... if default else kind.empty))
    if arguments.kwarg:
        parameters.append(kind(arguments.kwarg.arg, kind.VAR_KEYWORD))
    return inspect.Signature(parameters)


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise CodegenError(f"{path}:{error.lineno}:{error.offset}: error: {error.msg}") from None


def _definitions(path: Path, module: str) -> Iterator[Helper]:
    for node in _parse(path).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            marks = [ast.unparse(each) for each in node.decorator_list]
            signature = _signature(node.args) if set(marks) <= {"promotes"} else None
            returns = ast.unparse(node.returns) if node.returns else ""
            traits = ("promotes" in marks, returns == "Finished", returns == "None")
            yield Helper(module, node.name, signature, *traits)
        elif isinstance(node, ast.Assign) and module not in ("rules", "kernels"):
            names = (target.id for target in node.targets if isinstance(target, ast.Name))
            yield from (Helper(module, name) for name in names if not name.startswith("_"))


@cache
def builtin_helpers() -> dict[str, Helper]:
    found: dict[str, Helper] = {}
    homes: dict[str, Path] = {}
    for package in ("rules", "kernels"):
        files = sorted((paths.RUNTIME / package).glob("[!_]*.py"))
        for path in files:
            for helper in _definitions(path, package):
                if helper.name in found or helper.name in (file.stem for file in files):
                    other = homes.get(helper.name, "a file of that name")
                    raise CodegenError(
                        f"{path}: error: the helper `{helper.name}` clashes with {other}"
                    )
                found[helper.name], homes[helper.name] = helper, path
    return found


def _locate(module: str, folders: Iterable[str]) -> Path | None:
    """A module's source, found without importing it or its parents."""
    search, origin = list(folders), None
    for part in module.split("."):
        spec = importlib.machinery.PathFinder.find_spec(part, search)
        if spec is None:
            return None
        search, origin = list(spec.submodule_search_locations or []), spec.origin
    return Path(origin) if origin and origin.endswith(".py") else None


def helpers_for(manifest: Manifest, report: Reporter) -> dict[str, Helper]:
    """The built-in helpers, and over them those of the manifest's ``imports``."""
    found = dict(builtin_helpers())
    folder = manifest.path.parent
    for module in manifest.imports:
        is_name = all(part.isidentifier() for part in module.value.split("."))
        path = _locate(module.value, [str(folder), *sys.path]) if is_name else None
        if path is None:
            hint = suggestion(module.value, (file.stem for file in folder.glob("*.py")))
            message = f"no module `{module.value}` beside the manifest or on Python's path{hint}"
            report.within(field="imports").error(module.location, message)
        else:
            found |= {each.name: each for each in _definitions(path, module.value)}
    return found


@cache
def attributes(module: str) -> frozenset[str] | None:
    """The names in one of ``MODULES``, or None if they are not known."""
    if module == "math":
        return frozenset(dir(math))
    file, package = MODULES[module][1], _locate("jax", sys.path)
    if file is None or package is None or not (package.parent / file).exists():
        return None
    names = set()
    for node in ast.walk(_parse(package.parent / file)):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return frozenset(names)
