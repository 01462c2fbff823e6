import ast
from pathlib import Path

import endo4d

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api", "viewer"},
    {"export"},
    {"analysis"},
    {"fit"},
    {"prepare"},
    {"scene"},
    {"render"},
    {"clips"},
    {"geometry", "simd", "gpu"},
    {"files", "legends"},
    {"errors"},
]


def test_imports_point_down():
    root, depth = Path(endo4d.__file__).parent, {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("endo4d."):
                other = node.module.split(".")[1]
                assert other == own or depth[other] > depth[own], f"{path.name} imports {node.module}"
