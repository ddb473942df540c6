"""The models that gpu.py times, with generated weights. A row is NAME:BATCH, and a name that is not here is timm's."""

from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

ROWS = [
    *("roberta:1", "roberta:32", "vit_base_patch16_224:32", "whisper:1", "decode:1", "prefill:1"),
    *("resnet50:1", "resnet50:32", "efficientnet_b0:32", "convnext_tiny:32", "swin_tiny_patch4_window7_224:32"),
    *("rtdetr:1", "segformer:1", "vae:1", "deblur:1"),
]
Model = tuple[nn.Module, dict[str, Tensor]]


class Wrapped(nn.Module):
    """A network with tensors in and tensors out, as the exporter wants them."""

    def __init__(self, net: nn.Module, run: Callable[..., Any]) -> None:
        super().__init__()
        self.net, self.run = net, run

    def forward(self, *inputs: Tensor) -> Any:
        return self.run(self.net, *inputs)


def roberta(batch: int) -> Model:
    net = transformers.RobertaModel(transformers.RobertaConfig(max_position_embeddings=514, type_vocab_size=1))
    mask = (torch.arange(128) < 100).expand(batch, 1, 1, 128).contiguous()
    inputs = {"ids": torch.randint(3, 50000, (batch, 128)), "mask": mask}
    return Wrapped(net, lambda net, ids, mask: net(input_ids=ids, attention_mask=mask)[:2]), inputs


def whisper(batch: int) -> Model:
    """The encoder of whisper-small."""
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_ffn_dim": 3072, "decoder_layers": 1}
    config = transformers.WhisperConfig(encoder_attention_heads=12, decoder_attention_heads=12, **sizes)
    net = transformers.WhisperModel(config).encoder
    return Wrapped(net, lambda net, mel: net(mel)[0]), {"mel": torch.randn(batch, 80, 3000)}


def small_llama() -> Any:
    """With the sizes of SmolLM2-135M."""
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(tie_word_embeddings=True, **sizes, **heads))


def prefill(batch: int) -> Model:
    def run(net: nn.Module, ids: Tensor) -> Any:
        causal = torch.ones(2048, 2048, dtype=torch.bool, device=ids.device).tril()
        return net(ids, attention_mask=causal[None, None], use_cache=False)[0]

    return Wrapped(small_llama().model, run), {"ids": torch.randint(3, 40000, (batch, 2048))}


def decode(batch: int) -> Model:
    def run(net: nn.Module, ids: Tensor, *past: Tensor) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        visible = torch.ones(batch, 1, 1, 513, dtype=torch.bool, device=ids.device)
        logits = net(ids, attention_mask=visible, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    caches = {f"past{index}": torch.randn(batch, 3, 512, 64) for index in range(60)}
    return Wrapped(small_llama(), run), {"ids": torch.randint(3, 40000, (batch, 1))} | caches


def rtdetr(batch: int) -> Model:
    def run(net: nn.Module, image: Tensor) -> Any:
        found = net(image)
        return found.logits, found.pred_boxes

    net = transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(num_labels=80))
    return Wrapped(net, run), {"image": torch.randn(batch, 3, 640, 640)}


def segformer(batch: int) -> Model:
    config = transformers.SegformerConfig(hidden_sizes=[64, 128, 320, 512], depths=[3, 4, 6, 3], num_labels=19)
    net = transformers.SegformerForSemanticSegmentation(config)
    return Wrapped(net, lambda net, image: net(image).logits), {"image": torch.randn(batch, 3, 512, 512)}


def convolution(reads: int, writes: int, groups: int = 1) -> nn.Module:
    return nn.Conv2d(reads, writes, 3, padding=1, groups=groups)


class Skipped(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        return x + self.branch(x)


def vae(batch: int) -> Model:
    """An image autoencoder's decoder."""

    def block(width: int) -> nn.Module:
        halves = [(nn.GroupNorm(32, width), nn.SiLU(), convolution(width, width)) for _ in range(2)]
        return Skipped(*halves[0], *halves[1])

    net = nn.Sequential(convolution(4, 512))
    for width, following in (512, 512), (512, 256), (256, 128):
        net.extend([block(width), block(width), nn.Upsample(scale_factor=2.0), convolution(width, following)])
    return net.extend([block(128), convolution(128, 3)]), {"image": torch.randn(batch, 4, 64, 64)}


class NormAcrossChannels(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(0.5 + torch.rand(1, width, 1, 1))
        self.shift = nn.Parameter(torch.randn(1, width, 1, 1) / 9)

    def forward(self, x: Tensor) -> Tensor:
        centered = x - x.mean(1, keepdim=True)
        return centered / (centered.pow(2).mean(1, keepdim=True) + 1e-6).sqrt() * self.scale + self.shift


class GatedBranch(nn.Module):
    """Multiplies the two halves of its channels. With `attends` it mixes pixels, and weighs channels by their means."""

    def __init__(self, width: int, attends: bool) -> None:
        super().__init__()
        self.widen = nn.Sequential(NormAcrossChannels(width), nn.Conv2d(width, 2 * width, 1))
        self.widen.extend([convolution(2 * width, 2 * width, 2 * width)] if attends else [])
        self.weigh = nn.Conv2d(width, width, 1) if attends else None
        self.project = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Any:
        first, second = self.widen(x).chunk(2, 1)
        x = first * second
        return 0.3 * self.project(x * self.weigh(x.mean((2, 3), keepdim=True)) if self.weigh else x)


def deblur(batch: int) -> Model:
    """A U-Net in the manner of NAFNet."""

    def block(width: int) -> list[nn.Module]:
        return [Skipped(GatedBranch(width, attends)) for attends in (True, False)]

    def level(width: int) -> list[nn.Module]:
        if width == 512:
            return [*block(width), Skipped(*block(width)), *block(width)]
        down, up = nn.Conv2d(width, 2 * width, 2, 2), nn.Conv2d(2 * width, 4 * width, 1)
        return [*block(width), Skipped(down, *level(2 * width), up, nn.PixelShuffle(2)), *block(width)]

    net = nn.Sequential(convolution(3, 32), *level(32), convolution(32, 3))
    return net, {"image": torch.randn(batch, 3, 1024, 1024)}


def make(row: str) -> Model:
    """The FP32 model and its inputs, the same in every process."""
    name, size = row.split(":")
    torch.manual_seed(0)
    makers = {maker.__name__: maker for maker in (roberta, whisper, prefill, decode, rtdetr, segformer, vae, deblur)}
    if name in makers:
        model, inputs = makers[name](int(size))
        return model.eval(), inputs
    # timm starts each residual branch of a ResNet at zero, which would hide its errors.
    options = {"zero_init_last": False} if name.startswith("resnet") else {}
    return timm.create_model(name, **options).eval(), {"image": torch.randn(int(size), 3, 224, 224)}
