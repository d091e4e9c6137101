"""Imports point one way, as docs/design.md says."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent

# From the top down. Each may import those that follow it.
ORDER = """
    __main__ __init__ notebook cli producer service web offline estimators processor files kafka state monitor engine
    decisions rules model icll imbalance features simulator schema settings hashtable hashing serialization
    columns jit durations errors
""".split()  # noqa: SIM905
TRANSPORTS = {"files", "kafka", "web"}


def imported(path):
    """The parts of stream_icll that a file imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("stream_icll.")}


def test_imports_point_downwards_and_only_drivers_know_a_transport():
    for path in (ROOT / "stream_icll").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        allowed = set(ORDER[ORDER.index(part) :])
        if ORDER.index(part) >= ORDER.index("estimators"):
            allowed -= TRANSPORTS - {part}
        assert imported(path) <= allowed, path


def test_the_producers_use_only_the_documented_api():
    scripts = list((ROOT / "producers").glob("*.py"))
    assert scripts
    assert all(imported(path) == {"producer"} for path in scripts)
