"""Every backend, device and instruction set gives the reference's bytes."""

import numpy as np
import pytest
from hypothesis import given, settings

from wcompress.primitives.errors import NonFiniteError, RangeError
from wcompress.primitives.formats import FORMATS
from wcompress.primitives.layout import Layout

from .cases import DTYPES, KINDS, MODES, NARROW, REFERENCE, TABLES, case_of, cases, engines, weight_of

pytestmark = [pytest.mark.windows, pytest.mark.parametrize("make_engine", engines())]

# Fewer where each example costs a compilation.
EXAMPLES = {"native": 600, "torch": 300, "openvino": 150, "torch-compiled": 40}


def compiles_slowly(engine):
    return engine.backend.name == "torch-compiled" and engine.backend.device == "cpu"


def test_on_generated_cases(make_engine):
    engine = make_engine()

    @settings(max_examples=3 if compiles_slowly(engine) else EXAMPLES[engine.backend.name])
    @given(cases((*MODES, *MODES, *NARROW, *TABLES)) if engine.backend.name == "native" else cases(MODES))
    def check(case):
        assert case.run(engine) == case.run(REFERENCE)

    check()


@pytest.mark.parametrize("invert_scale", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_on_every_kind_of_value(make_engine, mode, invert_scale):
    engine = make_engine()
    if compiles_slowly(engine) and (mode, invert_scale) not in (("int4_asym", True), ("int8_sym", False)):
        pytest.skip("two variants stand for the rest")
    for dtype in DTYPES[1:2] if compiles_slowly(engine) else DTYPES:
        weight = np.concatenate([weight_of(kind, (256, 128), dtype, seed) for kind in KINDS for seed in (0, 1)])
        for decompresses in (False, True):
            case = case_of(weight, mode, -1, 64, invert_scale=invert_scale, decompresses=decompresses)
            assert case.run(engine) == case.run(REFERENCE), (dtype, decompresses)


@pytest.mark.parametrize(
    ("shape", "axis", "group_size"),
    [
        ((1201, 1024), 1, 64),
        ((1024, 1202), 0, 64),
        ((401, 3003), 1, 3),
        ((3, 600_001), 1, None),
        ((3000, 514), 0, None),
    ],
)
def test_across_tiles_and_threads(make_engine, shape, axis, group_size):
    case = case_of(weight_of("gaussian", shape, "float16"), "int4_asym", axis, group_size)
    assert case.run(make_engine()) == case.run(REFERENCE)


@pytest.mark.parametrize(
    ("bad", "word"), [(np.nan, "NaN"), (-np.nan, "NaN"), (np.inf, "infinite"), (-np.inf, "infinite")]
)
def test_non_finite_values_are_found(make_engine, bad, word):
    engine = make_engine()
    for dtype in DTYPES[1:2] if compiles_slowly(engine) else DTYPES:
        for axis, place in ((1, (17, 40)), (0, (63, 69)), (1, (63, 69))):
            weight = weight_of("gaussian", (64, 70), dtype)
            weight[place] = bad
            with pytest.raises(NonFiniteError, match=rf"1 {word} value \(first at \[{place[0]}, {place[1]}\]\)"):
                engine.compress(weight, FORMATS["int4_asym"], Layout(weight.shape, (axis,)))


def test_a_range_beyond_float32_is_refused(make_engine):
    weight = np.tile(np.float32([3e38, -3e38]), (4, 32))
    with pytest.raises(RangeError):
        make_engine().compress(weight, FORMATS["int4_asym"], Layout(weight.shape, (1,)))


@pytest.mark.parametrize("mode", ["int4_asym", "int8_sym", "nf4"])
def test_fitting_alone_finds_the_same_grid(make_engine, mode):
    engine, weight, layout = make_engine(), weight_of("gaussian", (64, 128), "float16"), Layout((64, 128), (1,), 32)
    if compiles_slowly(engine):
        pytest.skip("compiling for it takes long, and it fits by compressing")
    found, expected = engine.fit(weight, FORMATS[mode], layout), REFERENCE.compress(weight, FORMATS[mode], layout)
    assert np.array_equal(found.scale, expected.scale)
    assert np.array_equal(found.zero_point, expected.zero_point)
