"""Imports run one way, and the package works with its runtime dependencies alone."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skdsmle

# A package may import those of earlier layers only.
LAYERS = [
    {"core"},
    {"inference", "smoothing", "datasets"},
    {"distributions"},
    {"solvers"},
    {"errors"},
    {"disparity", "measurement_error", "mixture", "survival"},
    {"model_selection"},
    {"plot", "simulation"},
]
ROOT = Path(skdsmle.__file__).parent

# The hook refuses optional packages as a clean environment would, whatever is installed here.
WITHOUT_EXTRAS = """
import sys

class Refuse:
    def find_spec(self, name, path=None, target=None):
        if name in {"matplotlib", "pandas", "polars", "dask", "distributed", "skops"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Refuse())

import importlib
import pkgutil

import skdsmle

for module in pkgutil.walk_packages(skdsmle.__path__, "skdsmle."):
    importlib.import_module(module.name)
X = skdsmle.datasets.make_normal_mixture(random_state=0)
model = skdsmle.DSMixture(2).fit(X)
print(model.summary())
try:
    skdsmle.plot.MixtureDisplay.from_estimator(model, X)
except ImportError as error:
    print(error)
"""


def run(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_without_extras_all_but_drawing_works_and_drawing_names_its_extra():
    output = run(WITHOUT_EXTRAS)
    assert "mean[1, x0]" in output
    assert "`plot` extra" in output


def test_importing_leaves_an_installed_matplotlib_alone():
    assert run("import sys, skdsmle, skdsmle.plot; print('matplotlib' in sys.modules)") == "False\n"


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("skdsmle."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("package", sorted(set().union(*LAYERS)))
def test_a_package_imports_only_from_the_layers_below_it(package):
    level = next(level for level, layer in enumerate(LAYERS) if package in layer)
    allowed = {package}.union(*LAYERS[:level])
    for path in [*ROOT.glob(f"{package}/**/*.py"), *ROOT.glob(f"{package}.py")]:
        assert set(imported_packages(path)) <= allowed, path


def test_every_package_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set().union(*LAYERS)


def private_names(package):
    """Those that a package defines or takes from its own objects, and all those that it uses."""
    own, used = set(), set()
    for path in ROOT.glob(f"{package}/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                own.add(node.name)
            elif isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
                is_own = ast.unparse(node.value) in {"self", "cls", "super()"}
                (own if is_own else used).add(node.attr)
    return own, used


@pytest.mark.parametrize("package", sorted(set().union(*LAYERS)))
def test_a_package_touches_no_private_state_of_another(package):
    own, used = private_names(package)
    assert used <= own
