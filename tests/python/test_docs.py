"""Runs the commands of the README and the guides. HALFWISE_REWRITE_DOCS=1 puts their output into the guides."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from harness import PROGRAM, ROOT

SESSION = re.compile(r"(?<=```console\n)(.*?)(?=```)", re.DOTALL)


def output_of(work, command):
    program, *words = shlex.split(command)
    if words[0].endswith("export_encoder.py"):  # which needs PyTorch
        if not os.environ.get("HALFWISE_ENCODERS"):
            pytest.skip("HALFWISE_ENCODERS does not name a folder of real models")
        (work / words[2]).symlink_to(f"{os.environ['HALFWISE_ENCODERS']}/{words[2]}")
        return ""
    line = [PROGRAM, *words, "--device", "cpu"] if program == "halfwise" else [sys.executable, *words]
    done = subprocess.run(line, cwd=work.folder, capture_output=True, text=True, check=False)
    assert done.returncode == (1 if done.stdout.startswith("FAILED") else 0), done.stderr
    return done.stdout


def gist(text):
    """The verdict, the kinds of cause and their operators. Digits differ between CPUs, and may change the rest."""
    lines = [line for index, line in enumerate(text.splitlines()) if index == 0 or re.match(r"1\. |  Where", line)]
    return [re.sub(r"[\d.,e+-]*\d", "#", line) for line in lines[:3]]


@pytest.mark.parametrize("guide", sorted((ROOT / "docs/guides").glob("*.md")), ids=lambda path: path.stem)
def test_a_guide_shows_what_its_commands_print(work, guide):
    (work / "examples").symlink_to(ROOT / "examples")
    rewrites = os.environ.get("HALFWISE_REWRITE_DOCS")

    def run(block):
        printed = ""
        for step in re.split(r"(?m)^\$ ", block[1])[1:]:
            command, _, shown = step.partition("\n")
            output = output_of(work, command)
            assert rewrites or gist(output) == gist(shown), command
            printed += f"$ {command}\n{output}"
        return printed

    page, sessions = SESSION.subn(run, guide.read_text())
    assert sessions > 0
    if rewrites:
        guide.write_text(page)


def test_the_readmes_commands_run(work):
    (work / "examples").symlink_to(ROOT / "examples")
    output_of(work, "python examples/situations.py power")
    readme = (ROOT / "README.md").read_text()
    commands = re.findall(r"(?m)^halfwise .*? --.*$", readme) + re.findall(r"`(halfwise build [^`]*)`", readme)
    assert len(commands) >= 3
    for command in commands:
        assert output_of(work, command)
    [code] = re.findall(r"(?s)```python\n(.*?)```", readme)
    subprocess.run([sys.executable, "-c", code], cwd=work.folder, check=True)
