"""Fine-tune a pretrained ResNet-18 on 2,048 CIFAR-10 images, and measure how far each potential moves its weights.

Needs `pip install timm`, and downloads the model. CIFAR-10 is downloaded too, unless an argument names its folder.
"""

import sys

import timm
import torch
from torch import nn

from mirrorlab import SMD, ElasticNet, PNorm
from mirrorlab.deep.datasets import DataSettings, load_images

WAYS = {
    "SGD": {"potential": PNorm(2)},
    "q = 10, reach=0.01": {"potential": PNorm(10), "reach": 0.01},
    "elastic net, reach=0.01": {"potential": ElasticNet(1.0), "reach": 0.01},
}
MODEL = "resnet18.a1_in1k"
TRAINED, HELD_OUT, BATCH = 2048, 1000, 32

cifar = load_images(DataSettings(name="cifar10", root=sys.argv[1] if sys.argv[1:] else None))
# Pretrained weights expect the statistics of the images that they were trained on.
expected = timm.get_pretrained_cfg(MODEL)
pixels = torch.tensor(cifar.train_images[: TRAINED + HELD_OUT]) / 255
pixels = (pixels - torch.tensor(expected.mean)) / torch.tensor(expected.std)
images = nn.functional.interpolate(pixels.permute(0, 3, 1, 2), size=64, mode="bilinear")
labels = torch.tensor(cifar.train_labels[: TRAINED + HELD_OUT])

for name, way in WAYS.items():
    torch.manual_seed(0)
    model = timm.create_model(MODEL, pretrained=True, num_classes=10).to(memory_format=torch.channels_last)
    body = [p for key, p in model.named_parameters() if not key.startswith("fc.")]
    before = torch.cat([p.detach().flatten() for p in body])

    optimizer = SMD(model.named_parameters(), lr=0.05, momentum=0.9, new="fc", **way)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, TRAINED // BATCH)
    for batch in torch.arange(TRAINED).split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        scheduler.step()

    with torch.no_grad():
        right = (model.eval()(images[TRAINED:]).argmax(1) == labels[TRAINED:]).float().mean()
        change = torch.cat([p.flatten() for p in body]) - before
    print(
        f"{name}: validation {right:.1%}, weights moved {change.norm() / before.norm():.1%}, "
        f"{(change == 0).float().mean():.1%} untouched"
    )
