"""The codecs alone, on the C kernels and on the Torch operations that serve other devices."""

import contextlib
import math
import subprocess
import sys
from fractions import Fraction
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from wcompress import WcompressError
from wcompress.primitives.codecs import ErrorBounded, Grouped, Offload, SmaQ, native
from wcompress.primitives.codecs.kernels import Coding
from wcompress.primitives.codecs.torch import TorchKernels

from ..sanitizers import needs_sanitizers, sanitized

DTYPES = (np.float32, np.float16, ml_dtypes.bfloat16)


def on(path):
    return mock.patch.object(native, "extension", return_value=None) if path == "torch" else contextlib.nullcontext()


@pytest.fixture(params=["native", "torch"])
def path(request):
    with on(request.param):
        yield


def gaussian(count, seed=0):
    return np.random.default_rng(seed).standard_normal(count).astype(np.float32)


def decibels(original, decoded):
    return 10 * math.log10(original.var() / np.mean((decoded - original) ** 2))


@st.composite
def arrays(draw, finite=False):
    random, dtype = np.random.default_rng(draw(st.integers(0, 1000))), draw(st.sampled_from(DTYPES))
    count, kind = draw(st.integers(0, 200)), draw(st.sampled_from(["noise", "relu", "walk", "bits"]))
    if kind == "bits" and not finite:
        return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    values = random.standard_normal(count)
    values = {"relu": values.clip(min=0), "walk": values.cumsum() + 1000}.get(kind, values)
    if not finite:
        values *= 10.0 ** draw(st.sampled_from([0, 0, -40, -6, 2, 4, 37]))
        values[random.random(count) < draw(st.sampled_from([0, 0.05]))] = draw(st.sampled_from([np.nan, -np.inf, 1e9]))
    with np.errstate(over="ignore"):
        return values.astype(dtype)


@pytest.mark.filterwarnings("ignore:invalid value")
@settings(max_examples=300)
@given(
    arrays(),
    st.sampled_from([1e-3, 0.125, 1e-7]) | st.floats(1e-6, 10) | st.floats(1e-45, 1e45),
    st.sampled_from(["abs", "rel"]),
    st.booleans(),
    st.sampled_from(["native", "native", "torch"]),
)
def test_no_value_is_outside_the_error_bound(array, bound, mode, keep_zeros, path):
    with on(path):
        decoded = ErrorBounded(bound, mode).encode(array, keep_zeros=keep_zeros).decode()
    assert (decoded.dtype, decoded.shape) == (array.dtype, array.shape)
    before, after = array.astype(np.float64), decoded.astype(np.float64)
    finite = np.isfinite(before)
    np.testing.assert_array_equal(after[~finite], before[~finite])
    if finite.any():
        before, after = before[finite], after[finite]
        worst = np.abs(after - before).argmax()
        scale = Fraction(before.max()) - Fraction(before.min()) if mode == "rel" else 1
        assert abs(Fraction(after[worst]) - Fraction(before[worst])) <= Fraction(bound) * scale


def test_a_block_takes_the_width_that_it_needs(path):
    ramp = np.tile(np.arange(32, dtype=np.float32), 1000)  # differences of one take two bits, with their sign
    encoded = ErrorBounded(0.5, "abs").encode(np.concatenate([ramp, 0 * ramp]))
    assert encoded.data.nbytes == 2000 + 1000 * 8
    np.testing.assert_array_equal(encoded.decode()[:32000], ramp)


@st.composite
def codings(draw):
    bits = draw(st.integers(3, 8))
    wide = bits + draw(st.integers(0, 8))
    steps = [1 / (2 ** (bits - 2) - 1), 1.5 / (2 ** (wide - 2) - 1)]
    options = {
        "smaq": [0.1, 1, 2.5, *steps, bits, wide, draw(st.booleans()), draw(st.sampled_from([-6e4, 0])), 6e4],
        "grouped": [draw(st.sampled_from([2, 4, 8])), draw(st.integers(2, 70))],
        "bounded": [0.01, 100, 0.005, -2, 2000],
        "constant": [1.25],
    }
    kernel = draw(st.sampled_from(list(options)))
    values = draw(arrays(finite=kernel == "grouped")).astype(np.float32)
    return Coding.of(kernel, options[kernel], draw(st.booleans())), values


@pytest.mark.filterwarnings("ignore:invalid value")
@settings(max_examples=200)
@given(codings(), st.integers(0, 2**32 - 1))
def test_c_and_torch_give_the_same_bytes(case, seed):
    coding, values = case
    in_c, in_torch = native.NativeKernels(native.extension(), 1), TorchKernels("cpu")
    expected, found = in_c.survey(values), in_torch.survey(torch.tensor(values))
    assert found[:4] == expected[:4]
    assert found.squares == pytest.approx(expected.squares, rel=1e-4)
    data = in_c.encode(coding, values, seed)
    assert in_torch.encode(coding, torch.tensor(values), seed).numpy().tobytes() == data.tobytes()
    if len(values):
        decoded, tensor = np.empty_like(values), torch.empty(len(values))
        in_c.decode(coding, data, decoded)
        in_torch.decode(coding, torch.tensor(data), tensor)
        np.testing.assert_array_equal(tensor.numpy(), decoded)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("codec", [SmaQ(), SmaQ(main_bits=3, outlier_bits=4), Grouped(2), Grouped(4), Grouped(8)])
def test_stochastic_rounding_is_unbiased(codec, relu):
    values, trials = gaussian(512).clip(min=0 if relu else None), 1000
    array = np.tile(values, (trials // 10, 1))
    errors = np.concatenate([codec.encode(array, keep_zeros=relu).decode() for _ in range(10)]) - values.astype(float)
    varied = errors.std(0) > 0.3 * errors.std()  # those that round both ways often enough for a normal law
    scores = errors.mean(0)[varied] / errors.std(0)[varied] * math.sqrt(trials)
    assert len(scores) > 150
    assert abs(scores.mean()) < 4 / math.sqrt(len(scores))
    assert np.mean(scores**2) < 1 + 4 * math.sqrt(2 / len(scores))  # chi-squared
    assert np.abs(errors.mean(0)).max() < 0.25 * errors.std()


@pytest.mark.parametrize("kind", [SmaQ, Grouped])
def test_rounding_has_a_seeded_stream_of_its_own(kind):
    values, state, codec = torch.tensor(gaussian(1000)), torch.get_rng_state(), kind(seed=1)
    first, second = codec.encode(values).decode(), codec.encode(values).decode()
    assert torch.equal(first, kind(seed=1).encode(values).decode())
    assert not torch.equal(first, second)
    assert not torch.equal(first, kind(seed=2).encode(values).decode())
    assert torch.equal(state, torch.get_rng_state())


def test_smaq_takes_six_and_eight_bits_and_clamping_costs_seven_decibels(path):
    values = gaussian(300_000) * 3 + 10
    scores = np.abs(values - values.mean()) / values.std()
    escaping, clamping = SmaQ().encode(values), SmaQ(tail="clamp").encode(values)
    bits = 6 + 2 * np.mean(scores > 1)
    assert clamping.nbytes * 8 / values.size == pytest.approx(bits, abs=0.02)
    assert escaping.nbytes * 8 / values.size == pytest.approx(bits + 32 * np.mean(scores > 2.5), abs=0.02)
    np.testing.assert_array_equal(escaping.decode()[scores > 2.55], values[scores > 2.55])
    assert decibels(values, escaping.decode()) == pytest.approx(32.7, abs=0.2)
    assert decibels(values, escaping.decode()) - decibels(values, clamping.decode()) == pytest.approx(7.3, abs=0.5)


def test_smaq_estimates_its_statistics(path):
    values = gaussian(20_000)
    step = np.ptp(values) / math.sqrt(2 * math.log(values.size)) / 15
    decoded = SmaQ(range_deviation=True).encode(values).decode()
    np.testing.assert_allclose(np.diff(np.unique(decoded[np.abs(values) < 1])), step, rtol=1e-3)
    sampled = [SmaQ(samples=16, seed=seed).encode(values).decode() for seed in range(4)]
    assert len({len(np.unique(each)) for each in sampled}) == 4
    assert min(decibels(values, each) for each in sampled) > 28


def test_smaq_leaves_small_arrays_and_can_stay_positive(path):
    values = gaussian(1000)
    np.testing.assert_array_equal(SmaQ().encode(values[:7]).decode(), values[:7])
    assert not np.array_equal(SmaQ().encode(values[:8]).decode(), values[:8])
    assert SmaQ(all_positive=True).encode(values).decode().min() == 0
    values[:3] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(SmaQ(tail="clamp").encode(values).decode()[:3], values[:3])


@pytest.mark.parametrize("relu", [False, True])
def test_smaq_undoes_a_batch_norm(relu):
    gamma, beta = torch.tensor([0.01, -1, 30, 0]), torch.tensor([0.0, 2, -5, 1])
    values = torch.tensor(gaussian((50, 4, 20))) * gamma[:, None] + beta[:, None]
    values = values.relu() if relu else values
    errors = {}
    for way in ("channel", "average"):
        decoded = SmaQ(batch_norm=way).encode(values, keep_zeros=relu, affine=(gamma, beta)).decode()
        assert not relu or torch.equal(decoded.sign(), values.sign())
        errors[way] = (decoded - values)[:, 0].std()
    assert errors["channel"] < 3e-4 < 0.01 < errors["average"] < 0.6


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_groups_are_packed_and_within_a_step(path, bits):
    values = gaussian((40, 256)) * np.arange(1, 41, dtype=np.float32)[:, None]
    encoded = Grouped(bits).encode(values)
    assert encoded.data.nbytes == values.size * bits // 8 + 40 * 8
    assert (np.abs(encoded.decode() - values).max(1) <= np.ptp(values, axis=1) / (2**bits - 1) * 1.001).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("codec", [SmaQ(), Grouped(2), ErrorBounded(0.1), Offload()])
def test_zeros_and_signs_survive_and_tensors_answer_in_kind(path, codec, dtype):
    values = (torch.tensor(gaussian((30, 70))).relu() ** 5).to(dtype).T
    decoded = codec.encode(values, keep_zeros=True).decode()
    assert (decoded.dtype, decoded.shape) == (dtype, values.shape)
    assert torch.equal(decoded.sign(), values.sign())


@pytest.mark.parametrize("codec", [SmaQ(), Grouped(), ErrorBounded()])
def test_constants_and_dropout_masks_are_exact(path, codec):
    mask = (gaussian(8000) > -1) / np.float32(0.9)
    assert codec.encode(mask).data.nbytes == 1000
    for array in (mask, mask * 0, mask * 0 - 3, mask[:0], np.float32(2)):
        np.testing.assert_array_equal(codec.encode(array).decode(), array)


def test_many_chunks_on_many_threads_give_the_same_values():
    values, decoded = gaussian(700_001).astype(ml_dtypes.bfloat16), []
    for cores in (1, 3):
        with mock.patch("wcompress.primitives.codecs.codec.usable_cores", return_value=cores):
            decoded.append(SmaQ().encode(values).decode().astype(np.float32))
    np.testing.assert_array_equal(*decoded)
    assert decibels(values.astype(np.float32), decoded[0]) > 32


@pytest.mark.parametrize("codec", [Offload(), ErrorBounded()])
def test_an_offloaded_copy_stands_alone(codec):
    values = torch.tensor(gaussian(1000))
    encoded, expected = codec.encode(values), values.clone()
    offloaded = encoded.offloaded()
    values.zero_(), encoded.data.zero_()
    torch.testing.assert_close(offloaded.decode(), expected, rtol=0, atol=0 if codec == Offload() else 0.01)


def test_smaq_holds_gradients_and_momentum_between_steps():
    target, codec = torch.tensor(gaussian(2000)), SmaQ()
    weight = torch.zeros(2000)
    momentum = codec.encode(torch.zeros(2000))
    for _ in range(100):
        momentum = codec.encode(0.8 * momentum.decode() + codec.encode(weight - target).decode())
        weight -= 0.1 * momentum.decode()
    assert momentum.nbytes < weight.nbytes / 4
    assert (weight - target).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ErrorBounded(0), "error_bound must be a number above zero"),
        (lambda: ErrorBounded(math.nan), "error_bound must be a number above zero"),
        (lambda: ErrorBounded(1, "relative"), "Valid values: abs, rel"),
        (lambda: Grouped(3), "2, 4 or 8"),
        (lambda: Grouped(group_size=10**9), "at most 65536"),
        (lambda: SmaQ(main_bits=9), "from 3 to 8"),
        (lambda: SmaQ(outlier_bits=5), "at least 6"),
        (lambda: SmaQ(outlier_threshold=1), "above main_threshold"),
        (lambda: SmaQ(all_positive="yes"), "true or false"),
        (lambda: SmaQ().encode(np.arange(10)), "not int64"),
        (lambda: SmaQ().encode(gaussian(10) * 1e38), "values up to"),
        (lambda: SmaQ().encode(gaussian((4, 4)), affine=(1, 0)), "made with batch_norm"),
        (lambda: SmaQ(batch_norm="channel").encode(gaussian((4, 4)), affine=([1], [0])), "each index of axis 1"),
        (lambda: Grouped().encode(np.float32([1, 2, np.nan])), "NaN or infinity"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(WcompressError, match=message):
        attempt()


# Buffers of their exact size, whole and cut short, so that the sanitizer sees any overrun.
EXERCISE = """
import array, random, _codec_kernels as kernels
random.seed(0)
floats = lambda values: array.array("f", values)
for n in [*range(70), 1023, 1025, 5000]:
    for odd in ([0.0], [0.0, 1e30, float("nan"), float("inf")]):
        values = floats([random.choice(odd) if random.random() < 0.4 else random.gauss(0, 2) for _ in range(n)])
        kernels.survey(values)
        for kernel, settings in [
            ("smaq", [0, 1, 2.5, 1 / 15, 1.5 / 63, 6, 8, 0, -9, 9]),
            ("smaq", [50, 1, 2.5, 1 / 63, 1e-4, 8, 16, 0, -9, 9]),
            ("grouped", [8, 1]),
            ("grouped", [2, 33]),
            ("bounded", [1e-7, 1e7, 1, -9, 9]),
            ("constant", [1]),
        ]:
            for masked in (False, True):
                data = kernels.encode(kernel, floats(settings), masked, values, 2**32 - 5)
                kernels.decode(kernel, floats(settings), masked, array.array("B", list(data)), floats(values))
                for wrong in {data[:-1], data[: len(data) // 2], data + b"1"} - {data}:
                    try:
                        kernels.decode(kernel, floats(settings), masked, array.array("B", list(wrong)), floats(values))
                    except ValueError:
                        continue
                    raise SystemExit("data of a wrong length was decoded")
"""


@needs_sanitizers
def test_the_sanitizers_find_nothing(tmp_path):
    environment = sanitized("_codec_kernels", tmp_path)
    subprocess.run([sys.executable, "-S", "-c", EXERCISE], cwd=tmp_path, env=environment, check=True)
