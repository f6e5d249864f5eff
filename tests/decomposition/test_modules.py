"""Decomposing Torch modules, and training towards it."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from wcompress import TuckerADMM, WcompressError, WcompressWarning, compress_weights, decompose, plan_decomposition

from ..graphs import relative_error
from ..test_project import main_of
from .models import by_name, decomposed, images


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
        *(nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.ReLU(inplace=True), nn.Conv2d(32, 32, 3, groups=32)),
        *(nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )


@torch.no_grad()
def error_between(actual, expected, inputs):
    return relative_error(actual.eval()(inputs).float(), expected.eval()(inputs).float())


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Conv2d(6, 10, (3, 2), (2, 1), (1, 2), (1, 2)), (2, 6, 9, 8)),
        (lambda: nn.Conv2d(6, 10, (4, 3), padding="same", padding_mode="reflect", bias=False), (6, 9, 8)),
        (lambda: nn.Conv1d(6, 10, 3, padding=2, padding_mode="circular"), (2, 6, 9)),
        (lambda: nn.Conv3d(6, 10, 2, padding="valid"), (1, 6, 4, 4, 4)),
        (lambda: nn.Linear(6, 10), (3, 5, 6)),
        (lambda: nn.Linear(6, 10).bfloat16(), (30, 6)),
    ],
)
def test_full_ranks_reproduce_the_module(build, shape, with_data):
    original = nn.Sequential(build())
    inputs = torch.randn(shape).to(original[0].weight.dtype)
    model = decompose(copy.deepcopy(original), ranks={"0": (10, 6)}, dataset=[inputs] if with_data else None)
    assert [name for name, _ in model[0].named_children()] == ["down", "core", "up"]
    assert error_between(model, original, inputs) < (1e-4 if inputs.dtype == torch.float32 else 0.02)


def test_fitting_to_data_beats_the_weights_and_leaves_the_training_state():
    original, ranks = network(), {"3": (8, 8), "6.weight": (8, None)}
    plain, fitted = copy.deepcopy(original), copy.deepcopy(original)
    assert decomposed(plain, ranks=ranks).decomposition.speedup is None
    assert decomposed(fitted, ranks=ranks, dataset=map(torch.tensor, images(24))).decomposition.speedup > 0
    assert (fitted[3].training, int(fitted[1].num_batches_tracked), fitted[0].weight.grad) == (True, 0, None)
    unseen = torch.tensor(np.concatenate(images(16, seed=1)))
    assert error_between(fitted, original, unseen) < 0.5 * error_between(plain, original, unseen)
    assert error_between(compress_weights(copy.deepcopy(fitted)), fitted, unseen) < 0.02


def test_a_module_meets_a_speedup_or_a_ratio(device):
    report = decomposed(network(), speedup=1.5, max_error=0.9, example_input=torch.zeros(1, 3, 12, 12))
    assert (report.decomposition.speedup >= 1.5, "depthwise" in by_name(report)["5.weight"].note) == (True, True)
    plan = plan_decomposition(network(), ratio=0.5)
    assert 0.45 < plan.bytes_after / plan.bytes_before <= 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speedup": 1.5}, "Give example_input or a dataset"),
        ({"ranks": {"3": 8}, "dataset": [(torch.zeros(1, 3, 12, 12), torch.zeros(1))]}, "with no labels"),
        ({"ranks": {"3": 8}, "dataset": ["a text"]}, "takes its own inputs"),
    ],
)
def test_bad_input_leaves_the_module_as_it_was(options, message):
    model = network()
    before = repr(model)
    with pytest.raises(WcompressError, match=message):
        decompose(model, **options)
    assert repr(model) == before


def test_a_parent_may_still_read_its_layers_weight():
    original = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = copy.deepcopy(original)
    report = decomposed(model, ranks={"linear1": (32, 16), "linear2": 16})
    assert "in a way of its own" in by_name(report)["self_attn.out_proj.weight"].note
    assert error_between(model, original, torch.randn(2, 5, 16)) < 1e-4


def test_a_module_that_openvino_cannot_run_is_still_decomposed():
    class Odd(nn.Module):
        def forward(self, x):
            return torch.special.bessel_j0(x)

    model, example = nn.Sequential(nn.Linear(64, 64), Odd()), torch.zeros(1, 64)
    with pytest.raises(WcompressError, match="cannot convert"):
        decompose(model, speedup=1.5, example_input=example)
    with pytest.warns(WcompressWarning, match="cannot convert"):
        assert "was not timed" in str(decomposed(model, ranks={"0": 8}, example_input=example))
    assert model[0].core.weight.shape == (8, 64)


def test_admm_pulls_the_weights_to_low_rank():
    model = network()
    admm, optimizer = TuckerADMM(model, {"3": (4, 4)}, rho=1), torch.optim.SGD(model.parameters(), 0.5)
    start, distances = model[3].weight.detach().clone(), []
    for _ in range(12):
        for _ in range(5):
            optimizer.zero_grad()
            (admm.penalty() + 0.05 * (model[3].weight - start).square().sum()).backward()
            optimizer.step()
        distances.append(admm.update())
    assert distances[-1] < 0.01 < distances[0]
    with pytest.raises(WcompressError, match="rho must be"):
        TuckerADMM(model, {"3": 4}, rho=0)


@pytest.mark.slow
def test_in_the_example_admm_beats_decomposing_alone():
    scores = main_of("examples/train_with_admm.py")()
    assert scores["ADMM, then decomposed"] > max(0.9, scores["decomposed alone"] + 0.05)
