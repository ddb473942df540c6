import json
import re

import numpy as np
import onnx
import pytest
import strict_check
from faults import FAULTS, ROWS, WIDTH, Fault, matrix
from harness import make_model

LAYER_NORM = FAULTS["layer norm with Pow"]


def explain(work, fault, *words, **options):
    work.put(fault.model(), fault.samples())
    return work.job("explain", "--atol", fault.atol, *fault.flags, *words, **options)


def blamed(outcome):
    return [(cause["kind"], cause["tensor"]) for cause in outcome.report["causes"]]


@pytest.mark.parametrize("name", FAULTS)
def test_the_top_cause_is_the_fault(work, name, device):
    fault = FAULTS[name]
    outcome = explain(work, fault, device=device)
    assert outcome.status == 1
    kind, tensor = blamed(outcome)[0]
    assert kind == fault.kind, outcome.stdout
    assert tensor in fault.guilty.split(), outcome.stdout
    assert outcome.report["confirmation"]["error_over_limit"] <= 1, outcome.stdout
    assert {kind for kind, _ in blamed(outcome)} <= {fault.kind, "rounding"}, outcome.stdout
    assert len(outcome.stdout.splitlines()) <= 24


@pytest.mark.parametrize("name", [name for name, fault in FAULTS.items() if "tf32" not in fault.flags])
def test_fix_repairs_the_fault_and_names_it(work, name):
    fault = FAULTS[name]
    work.put(fault.model(), fault.samples())
    assert blamed(work.fix(fault.atol, *fault.flags)["outcome"])[0][0] == fault.kind


HEALTHY_LAYERS = [
    "{o} = MatMul({i}, {w})",
    "{o}a = MatMul({i}, {w}) {o}b = Relu({o}a) {o} = Add({o}b, {i})",
    "{o} = LayerNormalization({i}, gain)",
    """{o}s = Mul({i}, {i}) {o}v = ReduceMean<axes=[1]>({o}s) {o}e = Add({o}v, tiny) {o}d = Sqrt({o}e)
        {o} = Div({i}, {o}d)""",
    """{o}k = Transpose({i}) {o}s = MatMul({i}, {o}k) {o}d = Div({o}s, k64)
        {o}z = Where(causal, {o}d, lowest) {o}p = Softmax({o}z) {o}v = MatMul({o}p, {i}) {o} = Add({o}v, {i})""",
    "{o}s = Sigmoid({i}) {o} = Mul({i}, {o}s)",
    "{o}t = Tanh({i}) {o}a = Mul({o}t, k800) {o}b = MatMul({o}a, {w}) {o} = Div({o}b, k800)",
    "{o}c = Greater({i}, zero) {o}n = Div({i}, two) {o} = Where({o}c, {i}, {o}n)",
    "{o} = Sin({i})",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(25))
def test_healthy_graphs_have_only_rounding(work, seed):
    """They have an epsilon that vanishes, a mask that overflows, large values and flipped comparisons, all harmless."""
    layers = np.random.default_rng(seed).choice(HEALTHY_LAYERS, 7)
    names = ["h", *(f"n{index}_" for index in range(6)), "t"]
    body = " ".join(layer.format(i=names[at], o=names[at + 1], w=f"w{at}") for at, layer in enumerate(layers))
    weights = {f"w{at}": matrix(seed + at) for at in range(7)}
    weights |= {"gain": np.ones(WIDTH), "tiny": 1e-12, "lowest": -1e9, "k64": 64.0, "causal": np.tri(ROWS, dtype=bool)}
    model = Fault("rounding", "", body, weights, atol=0.1)

    passing = explain(work, model)
    assert (passing.status, blamed(passing)) == (0, [])
    assert "no cause" in passing.stdout
    failing = work.job("explain", "--atol", passing.report["outputs"][0]["max_error"] / 2)
    assert {kind for kind, _ in blamed(failing)} == {"rounding"}, failing.stdout
    confirmation = failing.report["confirmation"]
    assert confirmation["measured_rest"] == pytest.approx(confirmation["predicted_rest"], abs=0.12)


def repeated(fault, times, source="h", result="t", tag="a"):
    """The fault's body, `times` in a row."""
    inner = {word for word in fault.body.replace("=", " = ").split() if f"{word} = " in fault.body} - {"t"}
    names = [source, *(f"{tag}link{index}" for index in range(times - 1)), result]
    copies = []
    for index in range(times):
        renamed = {name: f"{name}_{tag}{index}" for name in inner} | {"h": f"{tag}in{index}", "t": names[index + 1]}
        copies.append(f"{tag}in{index} = Tanh({names[index]})")
        copies.append(re.sub(r"\b\w+\b", lambda word, renamed=renamed: renamed.get(word[0], word[0]), fault.body))
    return " ".join(copies)


def test_all_faults_are_found_and_alike_ones_are_one_finding(work):
    guard = FAULTS["logarithm of a guarded zero"]
    body = repeated(LAYER_NORM, 12, result="between") + " " + repeated(guard, 1, source="between", tag="b")
    outcome = explain(work, Fault("", "", body, guard.weights, atol=0.2))
    causes = outcome.report["causes"]
    assert sorted(blamed(outcome)) == sorted(
        [("eps-underflow", "tiny")] + [("norm-square-overflow", f"sq_a{i}") for i in range(12)]
    )
    assert len({cause["finding"] for cause in causes}) == 2
    assert "and 11 more places" in outcome.stdout


def test_symptoms_are_kept_apart_from_causes(work):
    report = explain(work, FAULTS["scores scaled late"]).report
    assert (report["first_infinity"], report["first_nan"]) == ("s", "p")

    outcome = explain(work, Fault("rounding", "", "a = Add(h, k800) t = Sub(a, k800)"))
    assert blamed(outcome) == [("rounding", "a")]
    nodes = {node["tensor"]: node for node in outcome.report["nodes"]}
    assert outcome.report["amplifiers"][0]["tensor"] == "t"
    assert nodes["t"]["created"] == 0
    assert nodes["t"]["inherited"] > 0.1
    assert max(nodes.values(), key=lambda node: node["reach"])["tensor"] == "a"


@pytest.mark.parametrize("exporter", ["names", "metadata"])
def test_evidence_and_source_module(work, exporter):
    model = LAYER_NORM.model()
    square = next(node for node in model.graph.node if node.op_type == "Pow")
    square.name = "/encoder/layer.3/output/LayerNorm/Pow" if exporter == "names" else "node_pow_7"
    if exporter == "metadata":
        square.metadata_props.add(
            key="pkg.torch.onnx.name_scopes", value="['', 'encoder', 'encoder.layer.3.output.LayerNorm', 'pow_7']"
        )
    work.put(model, LAYER_NORM.samples())
    cause = work.job("explain", "--atol", 0.02).report["causes"][0]
    assert (cause["node"], cause["op"], cause["module"]) == (square.name, "Pow", "encoder.layer.3.output.LayerNorm")
    assert re.fullmatch(r"squares reach [\d,]+; FP16 ends at 65,504", cause["evidence"])
    assert "in encoder.layer.3.output.LayerNorm, use the built-in" in cause["repair"]


def test_an_input_can_be_the_cause(work):
    outcome = explain(
        work, Fault("", "", "a = Div(depth, k800) b = Div(a, k800) t = Add(h, b)", inputs={"depth": np.float32([5e5])})
    )
    assert blamed(outcome) == [("activation-overflow", "depth")]
    assert outcome.report["causes"][0]["op"] == "Input"


def test_weights_are_counted_and_weighed(work):
    harmless = matrix(3, rows=ROWS, columns=ROWS).reshape(ROWS, ROWS, 1, 1)
    harmless.flat[:5] = [1e-6, 1e-6, 1e-9, 1e-9, 1e-9]
    scale = np.full(ROWS, 1e-9, np.float32)
    body = """b = Reshape(h, image) c = Conv(b, harmless) n = BatchNormalization(c, scale, zeros, zeros, ones)
        u = Mul(n, k) v = Relu(u) w = Mul(v, k) t = Reshape(w, flat)"""
    weights = {"harmless": harmless, "scale": scale, "zeros": np.zeros(ROWS), "ones": np.ones(ROWS), "k": 3e4}
    found = {
        (each["name"], each["folded"]): each for each in explain(work, Fault("", "", body, weights)).report["weights"]
    }
    stored, folded = found["harmless", False], found["harmless", True]
    assert (stored["vanishing"], stored["matters"]) == (3, False)
    assert stored["subnormal"] == np.count_nonzero(np.abs(harmless) < 2.0**-14) - 3
    assert folded["vanishing"] == np.count_nonzero(np.abs(harmless.astype(float) * 3e-5) <= 2.0**-25)
    assert (found["scale", False]["vanishing"], found["scale", False]["matters"]) == (ROWS, True)


def test_headroom_and_growth(work):
    text = """g (float[N,L] x) => (float[N,1] y, float[N,L] z) { total = ReduceSum(x, last) y = Sigmoid(total)
        big = Mul(x, k) z = Div(big, k) }"""
    work.put(make_model(text, last=np.array([-1]), k=1024.0), [{"x": np.full((2, 100), 32, np.float32)}])
    outcome = work.job("explain")
    assert outcome.status == 0
    assert outcome.report["near_overflow"] == [{"tensor": "big", "largest": 32768}]
    assert outcome.report["growing"] == [
        {"tensor": "total", "axis": "L", "size": 100, "largest": 3200, "overflow_size": 2047}
    ]


@pytest.mark.parametrize(
    ("name", "most_nodes"), [("layer norm with Pow", 1), ("L2 norm of zeros", 2), ("class index by float division", 6)]
)
def test_repro_is_small_and_shows_the_fault_to_another_runtime(work, name, most_nodes):
    assert explain(work, FAULTS[name], "--repro", "repro").report["repro"]["nodes"] <= most_nodes
    exact, narrow = (onnx.load(work / "repro" / file) for file in ("model.onnx", "narrow.onnx"))
    inputs = strict_check.load_samples(work / "repro/inputs.npz")
    verdict = strict_check.judge(exact, narrow, inputs, 0.02, 0.02)
    assert not verdict["passed"]
    assert "invalid" not in verdict
    assert max(value.size for value in inputs[0].values()) < ROWS * WIDTH / 4


def test_inner_tensors_can_be_saved_and_inspected(work):
    work.put(LAYER_NORM.model(), LAYER_NORM.samples())
    exact = work.outputs("--save-tensors", "s?", "--save-tensors", "d")
    assert set(exact[0]) == {"y", "sq", "sd", "d"}
    np.testing.assert_allclose(exact[0]["sq"], exact[0]["d"] ** 2)
    plain = work.outputs("--precision", "fp16")
    watched = work.outputs("--precision", "fp16", "--save-tensors", "*")
    np.testing.assert_array_equal(plain[0]["y"], watched[0]["y"])

    assert work.call("inspect", "model.onnx", "--tensor", "sq", "--inputs", "samples", "--json", "sq.json").status == 0
    tensor = json.loads((work / "sq.json").read_text())["tensor"]
    assert tensor["max"] == max(each["sq"].max() for each in exact)
    assert tensor["overflowing"] == sum(np.count_nonzero(each["sq"] >= 65520) for each in exact)
    assert tensor["infinite"] == sum(np.count_nonzero(np.isinf(each["sq"])) for each in watched)
    assert "matches 'nope'" in work.call("inspect", "model.onnx", "--tensor", "nope", "--inputs", "samples").stderr


def test_inspect_needs_no_samples(work):
    onnx.save(FAULTS["rotary positions"].model(), work / "model.onnx")
    stdout = work.call("inspect", "model.onnx").stdout
    for words in ("opset 17", "pos: int64 [48, 1]", "1 int64 to float32", "2 MatMul"):
        assert words in stdout
    onnx.save(FAULTS["BatchNorm's variance"].model(), work / "model.onnx")
    assert "var: of 64 values, 64 too large" in work.call("inspect", "model.onnx").stdout


def test_a_repro_holds_no_annotations(work):
    text = """g (float[4] x, bool c) => (float[4] y) { y = If(c)<
        then_branch = a () => (float[4] p) { s = Mul(x, x) p = Sqrt(s) },
        else_branch = b () => (float[4] q) { q = Neg(x) }> }"""
    model, private = make_model(text), 'File "/home/someone/net.py", line 7'
    branches = [attribute.g for attribute in model.graph.node[0].attribute]
    parts = [part for graph in (model.graph, *branches) for part in (graph, *graph.node, *graph.input, *graph.output)]
    for part in (model, *parts):
        part.doc_string = private
        part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=private)
    work.put(model, [{"x": np.float32([300, 400, 500, 600]), "c": np.array(True)}])
    assert "some of your weights and data" in work.job("explain", "--repro", "repro").stdout
    for name in ("model.onnx", "narrow.onnx"):
        assert b"someone" not in (work / "repro" / name).read_bytes()
    assert work.call("compare", "repro/model.onnx", "repro/narrow.onnx", "--inputs", "repro/inputs.npz").status == 1
