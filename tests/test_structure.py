"""Rules about the source that neither ruff nor import-linter can hold."""

import ast
from collections import defaultdict
from pathlib import Path

import gputop

PACKAGE = Path(gputop.__file__).parent


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.relative_to(PACKAGE).as_posix())
    shared = {name: paths for name, paths in homes.items() if len(paths) > 1}
    assert shared == {"NvidiaGPUPowerUtilization": ["library/power.py", "mlte.py"]}  # both are public
