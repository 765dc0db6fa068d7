"""The shape of the package. Run this module to record an addition to the public interface."""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
from typing import is_typeddict

import pytest

import rri_metrics
from tests.support import ROOT, raises, run_python

PINNED = ROOT / "tests" / "public_interface.txt"
FIRST = ["", ".torchmetrics_multi", ".functional", ".geometry", ".logs", ".compare"]
MAY_IMPORT = {
    "functional": set(),
    "_state": {"functional"},
    "metrics": {"_state", "functional"},
    "geometry": {"functional"},
    "logs": set(),
    "integrations": {"metrics", "logs"},
    "_results": {"logs"},
    "compare": {"_results"},
    "cli": {"compare", "_results", "geometry"},
    "__main__": {"cli"},
    "__init__": {"metrics", "functional"},
    "torchmetrics_multi": {"metrics", "functional"},
}


def signature(function):
    """Names, kinds and defaults: what a caller can depend on."""
    found = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name != "self"]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    returned = getattr(found.return_annotation, "_fields", None)
    return f"{text} -> {', '.join(returned)}" if returned else text


def members(cls):
    for base in cls.__mro__:
        if base.__module__.startswith("rri_metrics") and "_state" not in base.__module__:
            yield from (name for name in vars(base) if not name.startswith("_"))
    yield from (name for name in ("compute", "describe", "plot") if hasattr(cls, name))


def public_modules():
    """Those with an `__all__` and no private part in their name."""
    found = [x.name for x in pkgutil.walk_packages(rri_metrics.__path__, "rri_metrics.")]
    names = dict.fromkeys([*(f"rri_metrics{name}" for name in FIRST), *sorted(found)])
    modules = (importlib.import_module(name) for name in names if "._" not in name)
    return [module for module in modules if hasattr(module, "__all__")]


def interface():
    for module in public_modules():
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if is_typeddict(value):
                yield f"{module.__name__}.{name}: {', '.join(value.__annotations__)}"
                continue
            described = signature(value) if callable(value) else f" = {value!r}"
            yield f"{module.__name__}.{name}{described}"
            if inspect.isclass(value) and not module.__name__.endswith("multi"):
                for member in sorted(set(members(value))):
                    attribute = getattr(value, member)
                    yield f"    {member}{signature(attribute) if callable(attribute) else ''}"
    commands = re.search(r"\{(.*?)\}", run_python("-m", "rri_metrics", "--help"))[1]
    for command in commands.split(","):
        text = run_python("-m", "rri_metrics", command, "--help")
        yield f"rri-metrics {command} {' '.join(sorted(set(re.findall(r'--[a-z-]*[a-z]', text))))}"


def test_the_public_interface_is_as_pinned():
    pytest.importorskip("stable_baselines3")  # which one of the modules imports
    assert list(interface()) == PINNED.read_text().splitlines()


def test_imports_run_one_way():
    package = ROOT / "rri_metrics"
    for file in package.rglob("*.py"):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        imported = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
        parts = {name.split(".")[1] for name in imported if name.startswith("rri_metrics.")}
        # Anything may import the private leaf modules, which import only each other.
        assert parts & MAY_IMPORT.keys() <= {part, *MAY_IMPORT.get(part, ())}, file


def test_no_optional_dependency_is_imported_of_our_own_accord():
    script = """
import sys, rri_metrics
assert "torch" not in sys.modules
import torchmetrics
before = set(sys.modules)
from rri_metrics import *
from rri_metrics import functional, integrations, logs, torchmetrics_multi
print(*{name.split(".")[0] for name in set(sys.modules) - before})
"""
    optional = {"trimesh", "openpyxl", "stable_baselines3", "torchrl", "pettingzoo"}
    optional |= {"pandas", "scipy", "matplotlib", "pyarrow", "igl", "tensorboard", "gymnasium"}
    loaded = set(run_python("-c", script).split())
    assert "rri_metrics" in loaded
    assert not loaded & {*optional, "lightning", "wandb", "mlflow", "reinfors", "metrana"}


@pytest.mark.parametrize(
    ("module", "method"), [("pandas", "to_frame"), ("matplotlib.pyplot", "plot")]
)
def test_a_missing_extra_names_the_install_command(module, method, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with raises(ModuleNotFoundError, r'pip install "\.\[report\]"$'):
        getattr(rri_metrics.ScoreTable(), method)()


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n")
