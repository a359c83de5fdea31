"""Four pretrained models, each with real data to fine-tune it on. The batches are small enough for a CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from mirrorlab.deep.datasets import DataSettings, load_images

Batch = dict[str, Tensor]  # the keyword arguments of a Hugging Face model, labels included


@dataclass(frozen=True)
class Task:
    load_model: Callable[[], nn.Module]
    batch: Callable[[Tensor], Batch]  # from the indices of some examples
    examples: int
    batch_size: int
    validation_examples: int
    lora_layers: list[str]
    head: str | None = None  # a layer that is not pretrained
    adamw_rates: tuple[float, ...] = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3)  # to try when all weights are trained

    def split(self) -> tuple[Tensor, Tensor]:
        """The indices for training and for validation, which are the same under every seed."""
        order = torch.randperm(self.examples, generator=torch.Generator().manual_seed(0))
        return order[self.validation_examples :], order[: self.validation_examples]


def language_model(corpora: Path) -> Task:
    """distilgpt2 on Jane Austen's *Emma*, in blocks of 64 tokens."""
    name = "distilbert/distilgpt2"
    text = " ".join((corpora / "gutenberg/austen-emma.txt").read_text(encoding="utf-8").split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0]
    blocks = tokens.unfold(0, 64, 64)
    return Task(
        partial(transformers.AutoModelForCausalLM.from_pretrained, name),
        lambda chosen: {"input_ids": blocks[chosen], "labels": blocks[chosen]},
        examples=len(blocks),
        batch_size=2,
        validation_examples=48,
        lora_layers=["c_attn"],
    )


def text_encoder(corpora: Path) -> Task:
    """MiniLM with a new head, on the sentence polarity data of Pang and Lee (2005)."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    negative, positive = (
        (corpora / f"sentence_polarity/rt-polarity.{end}").read_text(encoding="utf-8").splitlines()
        for end in ("neg", "pos")
    )
    sentences, labels = negative + positive, torch.tensor([0] * len(negative) + [1] * len(positive))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encode = partial(tokenizer, padding=True, truncation=True, max_length=32, return_tensors="pt")
    return Task(
        partial(transformers.AutoModelForSequenceClassification.from_pretrained, name, num_labels=2),
        lambda chosen: {**encode([sentences[index] for index in chosen]), "labels": labels[chosen]},
        examples=len(sentences),
        batch_size=8,
        validation_examples=512,
        lora_layers=["query", "value"],
        head="classifier",
    )


def vision_transformer(cifar_root: str | None) -> Task:
    """DINOv2-small with a new head, at 56 pixels."""
    rates = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4)  # of the usual five, the lowest did best
    return _on_cifar("facebook/dinov2-small", cifar_root, 56, ["q_proj", "v_proj"], "classifier", rates)


def convolutional_network(cifar_root: str | None) -> Task:
    """timm's ResNet-18 with a new head, at 64 pixels."""
    return _on_cifar("timm/resnet18.a1_in1k", cifar_root, 64, ["conv1", "conv2"], "fc", (1e-4, 3e-4, 1e-3, 3e-3, 1e-2))


def _on_cifar(
    name: str, cifar_root: str | None, side: int, lora_layers: list[str], head: str, rates: tuple[float, ...]
) -> Task:
    """A model that was pretrained with ImageNet's normalization, on CIFAR-10's training images."""
    images = load_images(DataSettings("cifar10", root=cifar_root))
    pixels, labels = torch.from_numpy(images.train_images), torch.from_numpy(images.train_labels).long()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def batch(chosen: Tensor) -> Batch:
        enlarged = nn.functional.interpolate(pixels[chosen].permute(0, 3, 1, 2) / 255, side, mode="bilinear")
        return {"pixel_values": (enlarged - mean) / deviation, "labels": labels[chosen]}

    load = transformers.AutoModelForImageClassification.from_pretrained
    return Task(
        partial(load, name, num_labels=10, ignore_mismatched_sizes=True),
        batch,
        examples=len(labels),
        batch_size=8,
        validation_examples=400,
        lora_layers=lora_layers,
        head=head,
        adamw_rates=rates,
    )
