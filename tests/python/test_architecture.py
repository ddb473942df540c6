"""The table of folders in docs/architecture.md is the include graph of src/."""

import re

from harness import ROOT

SOURCES = ROOT / "src"


def includes():
    """For each top-level folder, the other folders that its files include, each with one file that does so."""
    files = sorted(file for file in SOURCES.glob("*/**/*") if file.suffix in (".h", ".cpp", ".cuh"))
    graph = {file.relative_to(SOURCES).parts[0]: {} for file in files}
    for file in files:
        folder = file.relative_to(SOURCES).parts[0]
        for other in re.findall(r'(?m)^\s*#\s*include ["<](?:\.\./)*(\w+)/', file.read_text()):
            if other != folder and other in graph:
                graph[folder].setdefault(other, str(file.relative_to(ROOT)))
    return graph


def table():
    """The rows from the top layer down, each as a folder and those that it is said to include."""
    rows = re.findall(r"(?m)^\| `(\w+)` \| [^|]+ \|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text())
    return [(folder, set(re.findall(r"`(\w+)`", included))) for folder, included in rows]


def test_each_folder_has_one_row():
    assert sorted(folder for folder, _ in table()) == sorted(includes())


def test_each_row_lists_what_its_folder_includes():
    assert dict(table()) == {folder: set(others) for folder, others in includes().items()}


def test_no_folder_includes_one_above_it():
    order = [folder for folder, _ in table()]
    upward = [
        f"{file} includes {other}/"
        for folder, others in includes().items()
        for other, file in others.items()
        if order.index(other) < order.index(folder)
    ]
    assert not upward
