"""The one step function: eager, compiled and captured."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mirrorlab import PNorm, Spectral
from mirrorlab.deep import checkpoint, step
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.training import Training, train

# An epoch is 5 full batches and an odd one, so two epochs cover warm-up, capture, replay and the odd batch.
RECIPE = Recipe(1e-3, 2, 256, width=8, scaled=True, momentum=0.9, nesterov=True, schedule="triangle", crop_padding=1)


# Every option that a CUDA graph or a compiled step could get wrong: the images change size after the first epoch.
OPTIONS = replace(RECIPE, epochs=3, small_epochs=1, small_size=6, batchnorm_images=300, flip=True, alternate_flips=True)


def exact(digits, hardware, q=3, recipe=RECIPE):
    """In float32, rounding flips a ReLU here and there, and two correct runs soon part by a tenth."""
    training = Training(PNorm(q), recipe, digits, 0, hardware)
    training.model.double()
    return training


def run(digits, hardware, q=3, recipe=RECIPE):
    training = exact(digits, hardware, q, recipe)
    start = flat(training)
    train([training])
    return training, flat(training) - start


def flat(training):
    return torch.cat([p.detach().flatten() for p in training.model.parameters()])


def assert_same_run(found, expected, tolerance=1e-6):
    """The error is measured against the distance travelled, so a lost step or a stale rate would show."""
    (ours, moved), (theirs, reference) = found, expected
    assert (moved - reference).norm() <= tolerance * reference.norm()
    losses = [[row.loss for row in training.progress.curve] for training in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)


@pytest.mark.slow
def test_compiled_matches_eager_with_no_graph_break(digits):
    torch._dynamo.reset()  # the update's kernels serve every model, so another test may have made them
    torch._dynamo.utils.counters.clear()
    assert_same_run(run(digits, Hardware(compile=True)), run(digits, Hardware()))
    assert not torch._dynamo.utils.counters["graph_break"]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 3  # the loss; large and joined tensors
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_run(run(digits, Hardware(compile=True), q=1.1), run(digits, Hardware(), q=1.1))


@pytest.mark.slow
def test_a_step_is_compiled_once_for_each_size_of_image(digits):
    """Without Inductor, which takes a minute for each size and has no say in when a step is compiled again."""
    graphs = []
    compiled = torch.compile(step._loss, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    training = exact(digits, Hardware(), recipe=OPTIONS)
    training.step.hardware, start = Hardware(compile=True), flat(training)
    with mock.patch.object(step, "_compiled_loss", return_value=compiled):
        train([training])
    assert len(graphs) == 2
    assert_same_run((training, flat(training) - start), run(digits, Hardware(), recipe=OPTIONS))


def test_a_step_reads_nothing_back(digits, monkeypatch):
    """Meta tensors have no values, so any read by the host raises."""
    monkeypatch.setattr("mirrorlab.optim.smd.check_settings", lambda group: None)  # reads the rate once
    monkeypatch.setattr("mirrorlab.optim.starts.check_not_pretrained", lambda *_: None)
    monkeypatch.setattr("mirrorlab.optim.state._first_dual", lambda p, *_, **__: p.double())  # checks the start, once
    training = Training(PNorm(10), RECIPE, digits, 0, Hardware(device="meta"))
    for _ in range(len(training.batches) + 1):
        training.advance()
    assert training.step.optimizer.state


def test_a_gpu_synchronizes_within_a_long_epoch_so_that_it_can_save(digits, monkeypatch):
    monkeypatch.setattr("mirrorlab.deep.training.MOST_QUEUED_STEPS", 4)
    training, ends = exact(digits, Hardware()), []
    training.hardware = SimpleNamespace(is_cuda=True, tuned=nullcontext)
    training._seed_dropout, start = lambda: None, flat(training)
    train([training], lambda: ends.append(training.progress.steps))
    assert ends == [4, 6, 10, 12]
    assert_same_run((training, flat(training) - start), run(digits, Hardware()), 0)


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph's contract on the CPU: capturing changes nothing, and a replay reuses the same tensors."""

    replays = 0

    @contextmanager
    def capture(self, stream):
        self.calls, self.before = [], {}
        with self:
            yield
        for storage, content in self.before.values():
            storage.copy_(content)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for tensor in tree_leaves([args, kwargs]):
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()).data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        outputs = function(*args, **(kwargs or {}))
        if function.namespace == "aten" and not function.is_view:
            self.calls.append((function, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, outputs in self.calls:
            for old, new in zip(tree_leaves(outputs), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


@pytest.mark.parametrize("recipe", [RECIPE, OPTIONS])
def test_replaying_a_recorded_step_equals_running_it(digits, monkeypatch, recipe):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", RecordedGraph.capture)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: None)
    captured, plain = (run(digits, Hardware(capture=capture), recipe=recipe) for capture in (True, False))
    assert captured[0].step._graph.replays == 7  # of the last graph
    assert_same_run(captured, plain, 0)
    torch.testing.assert_close(captured[0].model.state_dict(), plain[0].model.state_dict(), rtol=0, atol=0)


def test_a_step_that_decomposes_matrices_is_not_captured(digits):
    training = Training(Spectral(PNorm(3)), replace(RECIPE, width=2, epochs=1), digits, 0, Hardware(capture=True))
    train([training])
    assert (training.progress.steps, training.step._graph) == (6, None)


def cuda(**changes):
    return replace(Hardware.choose("cuda", "float32"), **changes)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("q", [1.1, 2, 3])
def test_captured_matches_eager_on_a_gpu(digits, q, compiled):
    captured = run(digits, cuda(compile=compiled), q)
    assert captured[0].step._graph is not None
    assert_same_run(captured, run(digits, cuda(compile=False, capture=False), q))


@pytest.mark.gpu
def test_a_change_of_size_is_captured_anew_on_a_gpu(digits):
    plain = cuda(compile=False, capture=False)
    assert_same_run(run(digits, cuda(), recipe=OPTIONS), run(digits, plain, recipe=OPTIONS))


@pytest.mark.gpu
def test_no_host_sync_inside_an_epoch_on_a_gpu(digits):
    training = Training(PNorm(10), RECIPE, digits, 0, cuda())
    while training.advance():
        pass
    training.synchronize()
    training.advance()  # uploads the epoch's random numbers
    try:
        torch.cuda.set_sync_debug_mode("error")
        while training.advance():
            pass
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert training.progress.steps == 12


@pytest.mark.gpu
def test_together_and_resumed_match_alone_on_a_gpu(digits, tmp_path):
    first, second, resumed = (exact(digits, cuda(), q) for q in (3, 1.1, 3))
    start = flat(first)

    def save():
        if first.progress.steps == 6:
            checkpoint.save(tmp_path / "run.pt", first.state_dict())

    train([first, second], save)
    resumed.load_state_dict(checkpoint.load(tmp_path / "run.pt"))
    train([resumed])
    for training, q in ((first, 3), (second, 1.1), (resumed, 3)):
        assert_same_run((training, flat(training) - start), run(digits, cuda(), q))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_the_default_path_fits_digits_on_a_gpu(digits, precision):
    recipe = replace(RECIPE, lr=0.01, epochs=8, extra_epochs=20, batch_size=64, width=64, crop_padding=0)
    training = Training(PNorm(10), recipe, digits, 0, Hardware.choose("cuda", precision))
    train([training])
    assert training.progress.status == "fitted"
    assert training.progress.curve[-1].test_accuracy > 95
