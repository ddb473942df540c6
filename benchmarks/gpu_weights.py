"""Times one decoding step of a generated Llama with weights of 4 and 8 bits, against halfwise's own FP16 engine.

    python benchmarks/gpu_weights.py [--program build/halfwise] [--tokens 1 8 512] [--folder KEEP]

The model has 1.04 billion weights, of which its table of embeddings is also its last layer, and 512 tokens in its FP16
cache. The files hold the same values in each form, so an error is the RMS difference from the FP16 engine's logits,
over their RMS.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS, WIDTH, HIDDEN, HEADS, KEY_HEADS, FEATURES, PAST, BLOCK = 32000, 2048, 8192, 32, 8, 64, 512, 64
MATRICES = {
    "q": (WIDTH, WIDTH),
    "k": (KEY_HEADS * FEATURES, WIDTH),
    "v": (KEY_HEADS * FEATURES, WIDTH),
    "o": (WIDTH, WIDTH),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}
FORMS = ["FP16", "DequantizeLinear, 4 bits", "MatMulNBits, 4 bits", "MatMulNBits, 8 bits"]


class Matrix:
    """Signed codes of 4 bits as [filters, blocks, terms], with a scale for each block."""

    def __init__(self, seed: int, filters: int, depth: int) -> None:
        random = np.random.default_rng(seed)
        self.codes = random.integers(-7, 8, (filters, depth // BLOCK, BLOCK), np.int8)
        self.scales = (random.uniform(0.1, 0.2, self.codes.shape[:2]) / np.sqrt(depth)).astype(np.float16)
        self.values = (self.codes * self.scales[..., None].astype(np.float32)).astype(np.float16).reshape(filters, -1)


def nibbles(codes: np.ndarray) -> np.ndarray:
    return np.asarray(codes[..., ::2] & 15 | codes[..., 1::2] << 4).view(np.uint8)


class Llama:
    """Writes the model with its weights in one of the forms."""

    def __init__(self, form: str, matrices: dict[str, Matrix], path: Path) -> None:
        self.form, self.matrices, self.path = form, matrices, path
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.data = path.with_suffix(".data")
        self.data.write_bytes(b"")

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"{op}_{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def small(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def large(self, values: np.ndarray, kind: int, shape: tuple[int, ...]) -> str:
        tensor = TensorProto(name=f"weight_{len(self.weights)}", data_type=kind, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self.data.name, "offset": self.data.stat().st_size, "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        with self.data.open("ab") as file:
            values.tofile(file)
        self.weights.append(tensor)
        return tensor.name

    def linear(self, x: str, name: str) -> str:
        matrix = self.matrices[name]
        filters, depth = matrix.values.shape
        if self.form == "FP16":
            weights = self.large(matrix.values, TensorProto.FLOAT16, (filters, depth))
            return self.node("MatMul", x, self.node("Transpose", weights))
        scales = self.large(matrix.scales, TensorProto.FLOAT16, matrix.scales.shape)
        if self.form.startswith("DequantizeLinear"):
            codes = self.large(nibbles(matrix.codes), TensorProto.INT4, (filters, depth))
            weights = self.node("DequantizeLinear", codes, scales, axis=1, block_size=BLOCK)
            return self.node("MatMul", x, self.node("Transpose", weights))
        bits = 4 if "4 bits" in self.form else 8
        stored = nibbles(matrix.codes + 8) if bits == 4 else matrix.codes.view(np.uint8) ^ 128
        codes = self.large(stored, TensorProto.UINT8, stored.shape)
        sizes = {"K": depth, "N": filters, "bits": bits, "block_size": BLOCK}
        return self.node("MatMulNBits", x, codes, scales, domain="com.microsoft", **sizes)

    def normalized(self, x: str) -> str:
        return self.node("RMSNormalization", x, self.small(np.linspace(0.5, 1.5, WIDTH).astype(np.float16)))

    def layer(self, x: str, index: int, waves: list[str]) -> str:
        y = self.normalized(x)
        q, k, v = (self.linear(y, f"{name}{index}") for name in "qkv")
        q, k = (
            self.node("RotaryEmbedding", z, *waves, "positions", num_heads=n) for z, n in ((q, HEADS), (k, KEY_HEADS))
        )
        past = f"past_key{index}", f"past_value{index}"
        seen = self.node("Attention", q, k, v, "mask", *past, q_num_heads=HEADS, kv_num_heads=KEY_HEADS)
        self.nodes[-1].output.extend([f"present_key{index}", f"present_value{index}"])
        x = self.node("Add", x, self.linear(seen, f"o{index}"))
        y = self.normalized(x)
        gate = self.linear(y, f"gate{index}")
        hidden = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), self.linear(y, f"up{index}"))
        return self.node("Add", x, self.linear(hidden, f"down{index}"))

    def save(self, layers: int) -> None:
        table = self.matrices["table"].values
        x = self.node("Gather", self.large(table, TensorProto.FLOAT16, table.shape), "ids")
        angles = np.arange(4096)[:, None] * 1e4 ** -np.linspace(0, 1, FEATURES // 2)
        waves = [self.small(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
        for index in range(layers):
            x = self.layer(x, index, waves)
        self.linear(self.normalized(x), "table")
        self.nodes[-1].output[0] = "logits"

        def caches(kind: str, length: str) -> list[onnx.ValueInfoProto]:
            names = (f"{kind}_{part}{index}" for index in range(layers) for part in ("key", "value"))
            return [port(name, TensorProto.FLOAT16, [1, KEY_HEADS, length, FEATURES]) for name in names]

        port = helper.make_tensor_value_info
        inputs = [port(name, TensorProto.INT64, [1, "new"]) for name in ("ids", "positions")]
        inputs += [port("mask", TensorProto.FLOAT16, ["new", "total"]), *caches("past", "past")]
        outputs = [port("logits", TensorProto.FLOAT16, [1, "new", WORDS]), *caches("present", "total")]
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=11), self.path)


def save_sample(path: Path, tokens: int, layers: int) -> None:
    random = np.random.default_rng(0)
    sample: dict[str, Any] = {
        f"past_{part}{index}": random.standard_normal((1, KEY_HEADS, PAST, FEATURES)).astype(np.float16)
        for index in range(layers)
        for part in ("key", "value")
    }
    sample["ids"] = random.integers(WORDS, size=(1, tokens))
    sample["positions"] = PAST + np.arange(tokens)[None]
    sample["mask"] = np.triu(np.full((tokens, PAST + tokens), -np.inf, np.float16), PAST + 1)
    np.savez(path, **sample)


def measure(program: str, model: Path) -> tuple[float, np.ndarray]:
    """The engine's time in milliseconds, and its logits."""

    def halfwise(*words: object) -> Any:
        command = [program, *map(str, words), "--inputs", "sample.npz", "--device", "cuda", "--json", "report.json"]
        subprocess.run(command, cwd=model.parent, check=True, stdout=subprocess.DEVNULL)
        return json.loads((model.parent / "report.json").read_text())

    engine = model.with_suffix(".engine")
    halfwise("build", model, "-o", engine)
    halfwise("run", engine, "--save-outputs", "outputs.npz")
    return halfwise("bench", engine)["median_ms"], np.load(model.parent / "outputs.npz")["logits"].astype(float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", default="halfwise")
    parser.add_argument("--tokens", nargs="*", type=int, default=[1], help="new ones in a step")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--folder", type=Path, help="where to keep the files")
    args = parser.parse_args()
    program = str(Path(args.program).resolve()) if Path(args.program).is_file() else args.program
    shapes = {f"{name}{index}": shape for index in range(args.layers) for name, shape in MATRICES.items()}
    shapes["table"] = WORDS, WIDTH
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = (args.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        jobs = {name: pool.submit(Matrix, seed, *shape) for seed, (name, shape) in enumerate(shapes.items())}
        matrices = {name: job.result() for name, job in jobs.items()}
        models = [Llama(form, matrices, folder / f"model{index}.onnx") for index, form in enumerate(FORMS)]
        list(pool.map(lambda model: model.save(args.layers), models))
        print("| New tokens | Weights | Time | Times faster | Error |\n" + "|---" * 5 + "|")
        for tokens in args.tokens:
            save_sample(folder / "sample.npz", tokens, args.layers)
            results = [measure(program, model.path) for model in models]
            for form, (time, logits) in zip(FORMS, results, strict=True):
                error = np.linalg.norm(logits - results[0][1]) / np.linalg.norm(results[0][1])
                print(f"| {tokens} | {form} | {time:.3f} ms | {results[0][0] / time:.2f} | {error:.1e} |", flush=True)


if __name__ == "__main__":
    main()
