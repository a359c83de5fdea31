"""The baselines: mirror descent as one would first write it, and SGD as PyTorch's guides speed it up."""

from collections.abc import Callable, Iterable

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from mirrorlab.deep.batches import Batches
from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.resnet import resnet18


@torch.no_grad()
def mirror_step(parameters: Iterable[Tensor], q: float, rate: float) -> None:
    for p in parameters:
        z = p.sign() * p.abs() ** (q - 1) - rate * p.grad
        p.copy_(z.sign() * z.abs() ** (1 / (q - 1)))


class _PilImages(Dataset):
    def __init__(self, images: ImageSet, recipe: Recipe) -> None:
        self.images = images
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(images.train_images.shape[1], recipe.crop_padding),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(images.mean / 255, images.deviation / 255),
            ]
        )

    def __len__(self) -> int:
        return len(self.images.train_labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images.train_images[index])), self.images.train_labels[index]


def textbook_epoch(images: ImageSet, recipe: Recipe, q: float, hardware: Hardware) -> Callable[[], None]:
    """DataLoader, PIL transforms, float32, and an update for each tensor."""
    model, cuda = resnet18(0, width=recipe.width, start=recipe.start).to(hardware.device), hardware.is_cuda
    workers = {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if cuda else {}
    loader = DataLoader(_PilImages(images, recipe), recipe.batch_size, shuffle=True, **workers)

    def epoch() -> None:
        total = 0.0
        for inputs, labels in loader:
            model.zero_grad()
            loss = cross_entropy(model(inputs.to(hardware.device)), labels.to(hardware.device))
            loss.backward()
            mirror_step(model.parameters(), q, recipe.lr)
            total += loss.item()

    return epoch


def compiled_sgd_epoch(images: ImageSet, recipe: Recipe, hardware: Hardware) -> Callable[[], None]:
    """The peer: torch.compile with CUDA graphs and fused SGD, on mirrorlab's own precision, layout and batches."""
    model = Classifier(resnet18(0, width=recipe.width, start=recipe.start), images, hardware)
    optimizer = torch.optim.SGD(model.parameters(), recipe.lr, fused=True)
    batches = Batches(images, recipe, 0, hardware.device)

    @torch.compile(mode="reduce-overhead", dynamic=False)
    def loss(inputs: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(model(inputs), labels)

    def epoch() -> None:
        for inputs, labels in batches.epoch(0):
            torch.compiler.cudagraph_mark_step_begin()
            optimizer.zero_grad()
            loss(inputs, labels).backward()
            optimizer.step()

    return epoch
