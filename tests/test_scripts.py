import ast
import pkgutil
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "scripts"


def imports_from_the_package():
    """Benchmarks take too long for a test, and import inside their functions, so a renamed function goes unseen."""
    nodes = (node for path in SCRIPTS.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    ours = (node for node in nodes if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("monai_surg"))
    return sorted({(node.module, alias.name) for node in ours for alias in node.names})


def test_the_scripts_import_only_what_the_package_has():
    imports = imports_from_the_package()
    assert imports
    for module, name in imports:
        pkgutil.resolve_name(f"{module}.{name}")
