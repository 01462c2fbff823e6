import ast
import re
from collections import Counter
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
    {"compiling", "files", "progress", "overrides", "source_flags", "stage_options", "shared_options"},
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


def test_the_command_line_uses_only_public_names():
    for path, (other, *_) in imports():
        assert path.parts[0] != "cli" or other in ("cli", "source_flags"), f"{path} imports {other}"
    used = {alias.name for path, node in nodes(ast.ImportFrom) if node.module == "endo4d" for alias in node.names}
    used |= {node.attr for _, node in nodes(ast.Attribute) if getattr(node.value, "id", "") == "endo4d"}
    assert {"fit_clip", "monitored"} <= used <= set(endo4d.__all__)


def test_every_public_name_resolves_and_none_is_hidden_by_a_module():
    assert not set(endo4d.__all__) & {path.parts[0].removesuffix(".py") for path in TREES}
    assert all(getattr(endo4d, name).__name__ == name for name in endo4d.__all__)


def test_no_two_classes_share_a_name():
    counts = Counter(node.name for _, node in nodes(ast.ClassDef) if not node.name.startswith("_"))
    assert [name for name, count in counts.items() if count > 1] == []


def test_nothing_reaches_into_a_run():
    private = [(path, node) for path, node in nodes(ast.Attribute) if re.match("_[a-z]", node.attr)]
    assert {str(path) for path, node in private if ast.unparse(node.value).endswith("run")} <= {
        "api/run.py",
        "runs/fitted.py",
    }


def test_functions_that_other_modules_import_have_docstrings():
    wanted = {(node.module, alias.name) for _, node in nodes(ast.ImportFrom) for alias in node.names}
    bare = [
        f"{path}:{node.name}"
        for path, tree in TREES.items()
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and (".".join(["endo4d", *path.with_suffix("").parts]), node.name) in wanted
        and not ast.get_docstring(node)
    ]
    assert bare == []


def test_shipped_code_uses_no_mock():
    assert not [path for path, node in nodes(ast.ImportFrom) if node.module.startswith("unittest")]
