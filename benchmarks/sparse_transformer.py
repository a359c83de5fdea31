"""A small transformer at 90% zeros: SparseSMD with AdamW, beside gradual magnitude pruning and the dense network.

It predicts the next byte of the language reference that comes with Python. Each method tries the same settings on
the first seed, and the other seeds use its best. The last tenth of the text is for validation.
"""

import argparse
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

from mirrorlab import SparseSMD
from mirrorlab.stats import paired_gap, pool
from mirrorlab.studies.sparsity.pruning import Pruning

WIDTH, CONTEXT, BATCH = 48, 32, 16
RATES, RAMP, DECAY = (0.01, 0.02), 0.75, 0.1
# Topics repeat each other's paragraphs, which would put validation text among the training text.
PARAGRAPHS = dict.fromkeys(paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
TEXT = torch.tensor([*" ".join(" ".join(PARAGRAPHS).split()).encode("ascii", "ignore")])
TRAIN, VALIDATION = (part.unfold(0, CONTEXT + 1, 1) for part in TEXT.tensor_split([len(TEXT) * 9 // 10]))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        for embedding in (self.tokens, self.places):
            nn.init.normal_(embedding.weight, std=0.02)
        settings = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **settings) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 128))

    def forward(self, windows: Tensor) -> Tensor:
        """The loss."""
        x, mask = (
            self.tokens(windows[:, :-1]) + self.places.weight,
            nn.Transformer.generate_square_subsequent_mask(CONTEXT),
        )
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), windows[:, 1:].flatten())


def validation_loss(method: str, lr: float, seed: int, sparsity: float, steps: int) -> float:
    torch.manual_seed(seed)
    model, ramp_steps = Transformer(), int(RAMP * steps)
    settings = {"lr": lr, "weight_decay": DECAY, "fused": True}
    if method == "SparseSMD":
        settings |= {"sparsity": sparsity, "ramp_steps": ramp_steps, "optimizer": torch.optim.AdamW}
    optimizer = (SparseSMD if method == "SparseSMD" else torch.optim.AdamW)(model.parameters(), **settings)
    if method == "gradual pruning":
        Pruning(model.parameters(), sparsity, ramp_steps).attach(optimizer)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: min(10 * (k + 1), (steps - k) / 0.9) / steps)
    for rows in torch.randint(len(TRAIN), (steps, BATCH)):
        optimizer.zero_grad()
        model(TRAIN[rows]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        loss = float(model(VALIDATION[::CONTEXT]))
    print(f"  {method}, lr {lr}, seed {seed}: {loss:.4f}", flush=True)
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sparsity", type=float, default=0.9)
    parser.add_argument("--steps", type=int, default=600)
    given = parser.parse_args()
    losses = {}
    for method in ("SparseSMD", "gradual pruning", "dense"):
        first, lr = min((validation_loss(method, lr, 0, **vars(given)), lr) for lr in RATES)
        losses[method] = [first, *(validation_loss(method, lr, seed, **vars(given)) for seed in (1, 2))]
        print(f"{method}: a validation loss of {pool(losses[method]).mean:.3f} at lr {lr}")
    gap = paired_gap(losses["SparseSMD"], losses["gradual pruning"])
    print("SparseSMD minus gradual pruning: {:+.3f} ({:+.3f} to {:+.3f})".format(gap.mean, *gap.interval))


if __name__ == "__main__":
    main()
