import ast
from pathlib import Path

import endo4d

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api"},
    {"viewer"},
    {"export"},
    {"evaluation"},
    {"measurement"},
    {"pipeline"},
    {"runs"},
    {"train"},
    {"model"},
    {"estimate"},
    {"data"},
    {"backends"},
    {"geometry", "imaging"},
    {"files", "progress", "overrides"},
    {"errors"},
]
ROOT = Path(endo4d.__file__).parent
TREES = {path.relative_to(ROOT): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}


def nodes(kind):
    return ((path, node) for path, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind))


def imports():
    """Each file, with every module of the package that it imports from."""
    named = [(path, node.module) for path, node in nodes(ast.ImportFrom)]
    named += [(path, alias.name) for path, node in nodes(ast.Import) for alias in node.names]
    return [(path, module.split(".")[1:]) for path, module in named if module.startswith("endo4d.")]


def test_imports_point_down():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path, (other, *_) in imports():
        own = path.parts[0].removesuffix(".py")
        assert other == own or depth[other] > depth[own], f"{path} imports {other}"
