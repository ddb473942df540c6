"""Exports well-known models of many kinds to ONNX, each with samples, for the slow tests and the benchmarks.

    python examples/export_zoo.py zoo [--models gpt2 piper] [--exporters script dynamo]

Each goes to zoo/NAME-EXPORTER/, as model.onnx and samples/. The samples of the text models differ in length, and the
image classifiers have more in unseen/. Needs torch, transformers, timm, scikit-image, onnx and onnxscript.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import timm
import torch
import transformers
from export_detector import crops
from sentences import SENTENCES

Sample = dict[str, torch.Tensor]
TEXTS = SENTENCES[:4]
TOKENS = {1: "tokens"}


@dataclass
class Subject:
    model: torch.nn.Module
    call: Callable[..., tuple[torch.Tensor, ...]]  # takes the model, and then the inputs in order
    samples: list[Sample]
    outputs: list[str]
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)
    unseen: list[Sample] = field(default_factory=list)


class Positional(torch.nn.Module):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model, self.call = subject.model, subject.call

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(self.model, *inputs)


def tokenized(name: str) -> list[Sample]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    return [{key: each[key] for key in ("input_ids", "attention_mask")} for each in encoded]


def encoder(name: str, model: torch.nn.Module) -> Subject:
    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (model(input_ids=ids, attention_mask=mask).last_hidden_state,)

    return Subject(model, call, tokenized(name), ["hidden"], {"input_ids": TOKENS, "attention_mask": TOKENS})


def bert() -> Subject:
    return encoder("google-bert/bert-base-cased", transformers.AutoModel.from_pretrained("google-bert/bert-base-cased"))


def t5_encoder() -> Subject:
    return encoder("google-t5/t5-small", transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"))


def t5_decoder() -> Subject:
    def call(model: Any, ids: torch.Tensor, encoded: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (model(decoder_input_ids=ids, encoder_outputs=(encoded,), use_cache=False).logits,)

    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").eval()
    samples = [
        {"input_ids": torch.nn.functional.pad(text["input_ids"][:, :-2], (1, 0)), "encoded": model.encoder(**text)[0]}
        for text in tokenized("google-t5/t5-small")
    ]
    return Subject(model, call, samples, ["logits"], {"input_ids": TOKENS, "encoded": {1: "source"}})


def gpt2() -> Subject:
    """One step of decoding, which reads and extends the key-value cache."""

    def flat(cache: Any) -> list[torch.Tensor]:
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def call(model: Any, ids: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(input_ids=ids, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *flat(result.past_key_values)

    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    names = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    samples = []
    for text in tokenized("openai-community/gpt2"):
        ids = text["input_ids"]
        past = zip(names, flat(model(ids[:, :-1], use_cache=True).past_key_values), strict=True)
        step = {"input_ids": ids[:, -1:], "position_ids": torch.tensor([[ids.shape[1] - 1]])}
        samples.append(step | {f"past.{name}": tensor.contiguous() for name, tensor in past})
    outputs = ["logits", *(f"present.{name}" for name in names)]
    return Subject(model, call, samples, outputs, {f"past.{name}": {2: "past"} for name in names})


def whisper() -> Subject:
    """The encoder and the decoder together. The sounds are chords that glide, swell and fade."""

    def call(model: Any, features: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
        mask = torch.ones_like(ids)  # without one, the old exporter meets an operator that it lacks
        return (model(features, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False).logits,)

    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    random = np.random.default_rng(0)
    time = np.arange(8 * 16000) / 16000
    samples = []
    for text in TEXTS[:3]:
        phase = 2 * np.pi * random.uniform(90, 220) * (time + 0.02 * np.sin(3 * time))
        sound = sum(np.sin(k * phase) * np.sin(random.uniform(2, 9) * time) ** 2 / k for k in range(1, 20))
        noisy = 0.1 * sound + 0.002 * random.standard_normal(time.size)
        features = processor(noisy, sampling_rate=16000, return_tensors="pt").input_features
        samples.append({"features": features, "input_ids": processor.tokenizer(text, return_tensors="pt").input_ids})
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    return Subject(model, call, samples, ["logits"], {"input_ids": TOKENS})


def photos(side: int, count: int = 4, seed: int = 0) -> list[Sample]:
    return [{"image": torch.from_numpy(crop)} for crop in crops(count, side, seed)]


def classifier(model: torch.nn.Module, call: Callable[..., tuple[torch.Tensor, ...]]) -> Subject:
    return Subject(model, call, photos(224, 10), ["logits"], unseen=photos(224, 20, seed=1))


def vit() -> Subject:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return classifier(model, lambda model, image: (model(image).logits,))


def resnet50() -> Subject:
    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    return classifier(model, lambda model, image: (model(image),))


def detr() -> Subject:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Subject(model, lambda model, image: model(image).to_tuple()[:2], photos(384), ["logits", "boxes"])


SUBJECTS = {make.__name__: make for make in (bert, gpt2, t5_encoder, t5_decoder, whisper, vit, resnet50, detr)}


def save_samples(folder: Path, samples: list[Sample]) -> None:
    for index, sample in enumerate(samples):
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {name: value.numpy() for name, value in sample.items()}
        np.savez(folder / f"{index:02}.npz", allow_pickle=False, **arrays)


def export(subject: Subject, folder: Path, dynamo: bool) -> None:
    save_samples(folder / "samples", subject.samples)
    save_samples(folder / "unseen", subject.unseen)
    first = subject.samples[0]
    axes = tuple(dict.fromkeys(subject.dynamic.get(name, {}), torch.export.Dim.DYNAMIC) for name in first)
    # At opset 23, the new exporter writes Attention nodes.
    options = {"dynamic_shapes": (axes,), "opset_version": 23} if dynamo else {"dynamic_axes": subject.dynamic}
    torch.onnx.export(
        Positional(subject).eval(),
        tuple(first.values()),
        folder / "model.onnx",
        input_names=list(first),
        output_names=subject.outputs,
        dynamo=dynamo,
        **{"opset_version": 17} | options,
    )


def fetch_piper(folder: Path) -> None:
    """A voice that is published as ONNX. Both of its noise scales are 0 in the samples."""
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (huggingface_hub.hf_hub_download("rhasspy/piper-voices", file) for file in (name, name + ".json"))
    codes = json.loads(Path(config).read_text())["phoneme_id_map"]
    samples = []
    for phonemes in ("ɹeɪn ɐɡɛn.", "ðə fɛɹi liːvz æt sɛvən.", "ʃiː tuːnd ðə tʃɛloʊ.", "kʊd juː sɛnd miː ðə bɪl?"):  # noqa: RUF001
        ids = [code for phoneme in f"^{phonemes}" for code in (*codes[phoneme], *codes["_"])] + codes["$"]
        lengths, scales = torch.tensor([len(ids)]), torch.tensor([0.0, 1.0, 0.0])
        samples.append({"input": torch.tensor([ids]), "input_lengths": lengths, "scales": scales})
    save_samples(folder / "samples", samples)
    shutil.copyfile(model, folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=[*SUBJECTS, "piper"], default=[*SUBJECTS, "piper"])
    parser.add_argument("--exporters", nargs="+", choices=["script", "dynamo"], default=["script", "dynamo"])
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in args.models:
        if name == "piper":
            fetch_piper(args.folder / name)
            continue
        subject = SUBJECTS[name]()
        for exporter in args.exporters:
            export(subject, args.folder / f"{name}-{exporter}", exporter == "dynamo")


if __name__ == "__main__":
    main()
