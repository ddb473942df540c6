"""A full disk, Ctrl-C, a kill and a time limit."""

import os
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest
import strict_check
from harness import PROGRAM, batches, between_products, make_model, normal

COMMON = ["model.onnx", "--inputs", "samples", "--device", "cpu"]
FIX = ["fix", *COMMON, "--atol", "0.02", "-o", "mixed.onnx"]


def contents(work):
    return {path: path.read_bytes() for path in work.folder.rglob("*") if path.is_file()}


@pytest.fixture
def job(work):
    work.put(between_products("t = Tanh(h)"), batches())
    (work / "mixed.onnx").write_text("kept")
    return work


@pytest.mark.parametrize(
    "words",
    [
        ["fix", "-o", "old"],
        ["run", "--save-outputs", "old.json"],
        ["run", "--save-outputs", "old", "--save-tensors", "h"],
        ["run", "--save-inputs", "old"],
        ["compare", "--json", "old"],
        ["compare", "--html", "old"],
    ],
)
def test_a_full_disk_leaves_the_old_file(work, words):
    """A limit on the size of files stands in for it."""
    work.put(between_products("t = Tanh(h)"), batches()[:1])
    (work / words[2]).write_text("kept")
    before = contents(work)
    outcome = work.call(words[0], *COMMON, *words[1:], limits={"fsize": 300})
    assert outcome.status == 2
    assert f"cannot write '{words[2]}'" in outcome.stderr
    assert contents(work) == before


def test_a_result_that_cannot_be_printed_is_no_pass(job):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([PROGRAM, "compare", *COMMON], cwd=job.folder, stdout=full, check=False)
    assert done.returncode == 2


def test_a_file_that_is_replaced_keeps_its_permissions(job):
    (job / "mixed.onnx").chmod(0o600)
    assert job.call(*FIX).status == 0
    assert (job / "mixed.onnx").stat().st_mode & 0o777 == 0o600


def test_external_data_is_never_overwritten(work):
    work.put(between_products("t = Tanh(h)"), batches())
    onnx.save(onnx.load(work / "model.onnx"), work / "model.onnx", save_as_external_data=True, location="weights")
    before = contents(work)
    for words in (["fix", "-o", "weights"], ["compare", "--json", "./weights"]):
        assert "holds the weights" in work.refusal(*words)
    assert contents(work) == before


def open_sizes(process, folder):
    """Of the files in `folder` that the process has open to write."""
    try:
        links = list(Path(f"/proc/{process.pid}/fd").iterdir())
        return [link.stat().st_size for link in links if link.readlink().parent == folder]
    except OSError:
        return []


def test_a_kill_while_writing_leaves_the_old_file_or_the_new(work):
    model = make_model("g (float[1,3000] x) => (float[1,3000] y) { y = MatMul(x, w) }", w=normal(3000, 3000))
    work.put(model, [{"x": normal(1, 3000)}])
    folder = work.folder.resolve() / "out"
    folder.mkdir()
    (folder / "mixed.onnx").write_text("kept")
    words = [PROGRAM, "fix", *COMMON, "--threads", "1", "-o", folder / "mixed.onnx"]
    with subprocess.Popen(words, cwd=work.folder) as process:
        while process.poll() is None and not any(open_sizes(process, folder)):
            pass
        process.kill()
    for file in folder.iterdir():  # a file system without unnamed files keeps a hidden part
        if not file.name.endswith(".part") and file.read_bytes() != b"kept":
            onnx.checker.check_model(file, full_check=True)
    assert (folder / "mixed.onnx").exists()


def interrupt_at_check(work, number):
    """Presses Ctrl-C while the --check command runs for that time; the first is on FP32. Returns status and stdout."""
    check = f'echo {{model}} >> runs; [ "$(wc -l < runs)" != {number} ] || {{ touch waiting; exec sleep 600; }}'
    with subprocess.Popen(
        [PROGRAM, *FIX, "--check", check],
        cwd=work.folder,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (work / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[0]
    return process.returncode, printed


def test_ctrl_c_offers_the_best_plan_beside_the_output(job):
    status, printed = interrupt_at_check(job, 2)
    assert status == -signal.SIGINT
    assert printed.startswith("PASSED: mixed.interrupted.onnx")
    assert "Ctrl-C ended the search" in printed
    assert (job / "mixed.onnx").read_text() == "kept"
    models = (onnx.load(job / name) for name in ("model.onnx", "mixed.interrupted.onnx"))
    verdict = strict_check.judge(*models, job.samples(), 0.02, 1e-5)
    assert (verdict["passed"], verdict["half_macs"]) == (True, 1)


def test_ctrl_c_before_any_plan_writes_nothing(job):
    assert interrupt_at_check(job, 1) == (-signal.SIGINT, "")
    assert [path.name for path in job.folder.glob("mixed*")] == ["mixed.onnx"]
    assert (job / "mixed.onnx").read_text() == "kept"


def test_a_time_limit_before_any_plan_is_no_pass(job):
    outcome = job.call(
        "fix", "model.onnx", "--inputs", "samples", "-o", "new.onnx", "--time-limit", "1e-9", "--json", "r.json"
    )
    assert (outcome.status, job.read("r.json")["passed"]) == (2, False)
    assert outcome.stdout.startswith("NOT CHECKED: the --time-limit")
    assert not (job / "new.onnx").exists()
    verdict = job.fix(0.02, "--time-limit", "3600")
    assert (verdict["half_macs"], verdict["outcome"].report["timed_out"]) == (1, False)
    assert "above 0" in job.refusal("fix", "-o", "mixed.onnx", "--time-limit", "0")
