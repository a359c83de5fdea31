"""`sparsity` and `train.matrices_only`, from the command line's settings to a run's result."""

from dataclasses import replace

import pytest
import torch

from mirrorlab import ElasticNet, PNorm
from mirrorlab.app.config import compose
from mirrorlab.deep import checkpoint
from mirrorlab.deep.analysis import share_of_zeros
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError

SPARSE = Recipe(lr=0.05, epochs=2, batch_size=480, width=4, momentum=0.9, schedule="triangle", sparsity=0.9)


@pytest.mark.parametrize(
    ("optimizer", "changes"),
    [
        ("smd", {"max_steps": 2, "epochs": 100}),
        ("smd", {"schedule": "constant", "target_accuracy": 1, "ramp": 1}),  # which is fitted before the ramp ends
        ("adam", {"lr": 0.001}),
    ],
)
def test_a_run_ends_at_its_sparsity(digits, optimizer, changes):
    training = Training(PNorm(2), replace(SPARSE, **changes), digits, 0, Hardware(), optimizer)
    train([training])
    zeros = share_of_zeros(training.model.network)
    assert zeros.share == pytest.approx(0.9, abs=0.001)
    assert max(zeros.by_layer.values()) < 1


def test_a_resumed_sparse_run_gives_the_same_bits(digits, tmp_path):
    first, second = (Training(PNorm(2), SPARSE, digits, 0, Hardware()) for _ in range(2))
    train([first], lambda: first.progress.steps == 2 and checkpoint.save(tmp_path / "run.pt", first.state_dict()))
    second.load_state_dict(checkpoint.load(tmp_path / "run.pt"))
    train([second])
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


def test_a_potential_for_the_matrices_alone_leaves_biases_and_gains_dense(digits):
    recipe = replace(SPARSE, sparsity=0, matrices_only=True, weight_decay=0.1, max_steps=3)
    training = Training(ElasticNet(5), recipe, digits, 0, Hardware())
    train([training])
    assert share_of_zeros(training.model.network).share > 0.5
    assert all(p.all() for p in training.model.parameters() if p.ndim == 1)


def test_the_key_reaches_the_recipe_and_switches_cuda_graphs_off(monkeypatch):
    sparse, dense = (compose(["study=quick", *words]).network_job([0]) for words in (["sparsity=0.95"], []))
    assert (sparse.train.sparsity, sparse.changes) == (0.95, ["sparsity=0.95"])
    monkeypatch.setattr(Hardware, "choose", lambda *_: Hardware("cuda:0", capture=True))
    assert [Hardware.for_job(job).capture for job in (sparse, dense)] == [False, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["sparsity=95"], "sparsity must be at least 0 and below 1"), (["sparsity=0.9", "potential=l1"], "left at l2")],
)
def test_bad_settings_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        compose(["study=quick", *words])
