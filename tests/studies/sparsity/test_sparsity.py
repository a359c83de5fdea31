from collections import Counter

import pytest
import torch
from shipped_studies import drawn_section, settings_of, stored_result

from mirrorlab.errors import InputError
from mirrorlab.studies.sparsity.pruning import Pruning
from mirrorlab.studies.sparsity.trainer import Trainer

TINY = {"train": {"epochs": 1, "batch_size": 350}, "sparsities": [0.9, 0.5]}


@pytest.mark.parametrize(("gradual", "expected"), [(True, [46, 70, 79, 80, 80]), (False, [0, 0, 0, 80, 80])])
def test_pruning_follows_its_schedule_and_removes_the_smallest_weights_for_good(gradual, expected):
    w, bias = torch.arange(1.0, 101).reshape(10, 10), torch.full((10,), 0.1)
    optimizer = torch.optim.SGD([w, bias], lr=0.01)
    Pruning([w, bias], 0.8, 4, gradual).attach(optimizer)
    for zeros in expected:
        w.grad = -torch.ones_like(w)
        optimizer.step()
        assert (w == 0).flatten().tolist() == [True] * zeros + [False] * (100 - zeros)
    assert bias.all()


def test_every_method_has_the_same_tuning_budget_and_reaches_the_sparsity(monkeypatch):
    runs, train = Counter(), Trainer._train

    def counted(self, method, sparsity, candidate, seed):
        runs[method] += method != "SparseSMD" or sparsity > 0
        return train(self, method, sparsity, candidate, seed)

    monkeypatch.setattr(Trainer, "_train", counted)
    result = stored_result("sparsity", forms={"quick": TINY})
    assert runs == dict.fromkeys(["SparseSMD", "gradual", "one_shot", "elastic_net"], 4)
    for curve in result.data.curves.values():
        assert all(point.zeros[0] > 100 * point.sparsity - 0.1 for point in curve)
    assert result.claims[0].holds
    assert "On digits at 90% zeros" in drawn_section(result).finding


def test_a_run_that_diverges_has_no_accuracy():
    form = TINY | {"candidates": [{"lr": 1e30, "weight_decay": 0, "ramp": 0.5}]}
    result = stored_result("sparsity", methods=["SparseSMD"], forms={"quick": form})
    assert {run.status for run in result.runs} == {"diverged"}
    assert not result.claims[0].holds
    drawn_section(result)


def test_a_form_must_exist_and_hold_out_validation_images():
    assert settings_of("sparsity", form="cifar10").forms["cifar10"].data.name == "cifar10"
    with pytest.raises(InputError, match="form must be one of quick, small, cifar10"):
        settings_of("sparsity", form="large")
    with pytest.raises(InputError, match="validation must be above 0"):
        settings_of("sparsity", forms={"quick": {"train": {"validation": 0}}})
