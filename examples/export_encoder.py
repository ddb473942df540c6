"""Exports a Hugging Face text encoder to ONNX, with padded sentences in samples/ and others in unseen/.

    python examples/export_encoder.py FacebookAI/roberta-base roberta
    halfwise compare roberta/model.onnx --inputs roberta/samples --atol 0.01
    halfwise fix roberta/model.onnx --inputs roberta/samples --atol 0.01 -o roberta/mixed.onnx

Needs torch, transformers and onnx. With --generated, nothing is downloaded: the model is a roberta-base with random
weights, and the samples are random tokens.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from sentences import SENTENCES, UNSEEN

INPUTS = ["input_ids", "attention_mask"]
OUTPUTS = ["last_hidden_state", "pooler_output"]
TEXTS = SENTENCES + UNSEEN
Sample = dict[str, np.ndarray]


class Encoder(torch.nn.Module):
    """The model with positional inputs and a tuple of outputs, as the exporter wants them."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(input_ids=input_ids, attention_mask=attention_mask)
        return tuple(result[name] for name in OUTPUTS if name in result)


def pretrained(name: str, tokens: int) -> tuple[torch.nn.Module, list[Sample]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoded = [tokenizer(text, padding="max_length", max_length=tokens, return_tensors="np") for text in TEXTS]
    model = transformers.AutoModelForTextEncoding.from_pretrained(name, attn_implementation="eager")
    return model, [{key: each[key].astype(np.int64) for key in INPUTS} for each in encoded]


def generated(tokens: int) -> tuple[torch.nn.Module, list[Sample]]:
    config = transformers.RobertaConfig(vocab_size=50265, max_position_embeddings=514, attn_implementation="eager")
    random = np.random.default_rng(0)
    masks = [(np.arange(tokens) < random.integers(8, tokens))[None].astype(np.int64) for _ in TEXTS]
    ids = [np.where(mask, random.integers(3, config.vocab_size, mask.shape), config.pad_token_id) for mask in masks]
    model = transformers.RobertaModel(config)
    for weight in model.parameters():  # the exporter would merge the biases, which all start as zeros
        weight.data += 0.01 * torch.randn_like(weight)
    return model, [dict(zip(INPUTS, pair, strict=True)) for pair in zip(ids, masks, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face hub")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--opset", type=int, default=17, help="below 17, LayerNorm is split into small operators")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--generated", action="store_true")
    args = parser.parse_args()

    torch.manual_seed(0)  # a checkpoint without a pooler gets a random one
    model, samples = generated(args.tokens) if args.generated else pretrained(args.model, args.tokens)
    for name, part in (("samples", samples[: len(SENTENCES)]), ("unseen", samples[len(SENTENCES) :])):
        (args.folder / name).mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(part):
            np.savez(args.folder / name / f"{index:02}.npz", allow_pickle=False, **sample)
    encoder = Encoder(model).eval()
    batch = tuple(torch.from_numpy(np.concatenate([samples[0][name], samples[1][name]])) for name in INPUTS)
    outputs = OUTPUTS[: len(encoder(*batch))]  # T5 has no pooler
    torch.onnx.export(
        encoder,
        batch,
        args.folder / "model.onnx",
        input_names=INPUTS,
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in INPUTS + outputs},
        opset_version=args.opset,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
