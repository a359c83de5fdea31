"""The study of noisy labels: its data, its stacked training and its choice of settings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from shipped_studies import drawn_section, settings_of, stored_result, verdicts
from sklearn.linear_model import Ridge

from mirrorlab import PNorm
from mirrorlab.errors import InputError
from mirrorlab.stats import pool
from mirrorlab.studies import noisy_labels as study
from mirrorlab.studies.noisy_labels.tasks import TrainingSettings, corrupt, linear_task, network_task
from mirrorlab.studies.noisy_labels.training import compare, train

SMALL = {"shares": [0.4], "samples": 400, "hidden": 48, "epochs": 100, "decays": [0.03]}
SMALL |= {"loss_weights": [0.05], "linear_loss_weights": [0.3], "linear_epochs": 400}
RECIPE = TrainingSettings(epochs=3, batch_size=100, lr=0.5, momentum=0.0)


def test_the_stated_share_of_labels_changes():
    for labels in (torch.arange(200) % 10, torch.arange(200.0)):
        assert (corrupt(labels, 0.3, np.random.default_rng(0)) != labels).sum() == 60


def test_only_the_test_labels_are_clean():
    task = network_task([0, 0.4], [0], 500, 128, RECIPE)
    wrong = [(split.labels[0] != split.labels[1]).double().mean() for split in (task.train, task.validation, task.test)]
    assert wrong == [0.4, 0.4, 0]


def test_rmd_and_weight_decay_both_reach_scikit_learns_ridge():
    task = linear_task([0.4], [0, 1], epochs=400)
    ridge = Ridge(alpha=2, fit_intercept=False).fit(task.train.inputs[1], task.train.labels[1]).coef_
    for setting in ({"loss_weight": 0.5}, {"decay": 0.02}):
        [w] = train(task, PNorm(2), **setting).weights
        np.testing.assert_allclose(w[1, 0], ridge, atol=1e-8)
    assert study.ridge_distance(task.train, w, 0.5) < 1e-7 < 0.01 < study.ridge_distance(task.train, w, 0.6)


@pytest.mark.parametrize("setting", [{}, {"decay": 0.1}, {"loss_weight": 0.01}])
def test_a_network_trains_in_a_stack_as_it_does_alone(setting):
    stack, alone = (train(network_task([0.4], seeds, 400, 48, RECIPE), PNorm(2), **setting) for seeds in ([0, 1], [1]))
    torch.testing.assert_close([w[1:] for w in stack.weights], alone.weights)


def test_the_test_labels_choose_nothing():
    task = linear_task([0.4], [0, 1], epochs=50)
    choices = []
    for test in (task.test, task.test._replace(labels=-task.test.labels)):
        [found], _ = compare(task._replace(test=test), "l2", PNorm(2), [0.4], [0.1, 10], [0.001, 0.1])
        choices.append([method.chosen for method in found.methods.values()])
    assert choices[0] == choices[1]


def test_the_study_holds_and_its_finding_follows_the_data():
    result = stored_result("noisy_labels", ["l2"], 4, **SMALL)
    assert verdicts(result)[:3] == [True, True, True]
    assert result.claims[3].measured == result.data.comparisons[-1].methods["weight decay"].behind_rmd.mean
    assert "ahead of SMD (" in drawn_section(result).finding
    methods = result.data.comparisons[-1].methods
    methods["SMD"] = replace(methods["SMD"], behind_rmd=pool([-3, -3.1, -2.9]))
    assert "behind SMD (" in drawn_section(result).finding


def test_runs_that_diverge_or_stop_short_fail_their_claims():
    result = stored_result("noisy_labels", ["l2"], 2, **SMALL | {"lr": 1e9, "epochs": 20, "linear_epochs": 5})
    assert verdicts(result) == [False] * 4
    assert "diverged" in {run.status for run in result.runs}
    assert "ahead" not in drawn_section(result).finding


@pytest.mark.parametrize("change", [{"shares": [1.0]}, {"decays": []}, {"samples": 1500}, {"momentum": 1.0}])
def test_bad_settings_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("noisy_labels", **change)
