"""The OpenVINO backend's cache, toggles and device check."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

from wcompress import INT4_ASYM, INT4_SYM, WcompressError
from wcompress.primitives import cache_info, clear_cache, compress, compress_decompress
from wcompress.primitives.backends import native
from wcompress.primitives.backends.cache import GraphCache
from wcompress.primitives.backends.openvino import ops
from wcompress.primitives.engine import Engine

from .cases import REFERENCE, bytes_of, cases, weight_of

WEIGHT = weight_of("gaussian", (96, 128), "float16")


@pytest.fixture(autouse=True)
def empty_cache():
    clear_cache()


def run(weight=WEIGHT, mode=INT4_ASYM, **options):
    return compress(weight, mode, **{"backend": "openvino", "group_size": 64, **options})


def test_one_graph_serves_every_weight_of_a_scheme():
    for shape in [(8, 64), (4000, 576), (3, 1536)]:
        run(weight_of("gaussian", shape, "float16"))
    info = cache_info()
    assert (info.misses, info.hits, info.size) == (1, 2, 1)
    assert info.compile_seconds > 0


@pytest.mark.parametrize(
    "change",
    [
        {"weight": WEIGHT.astype("bfloat16")},
        {"mode": INT4_SYM},
        {"group_size": 32},
        {"invert_scale": True},
        {"dynamic_compression": True},
        {"input_dtype": "fp32"},
        {"int8_output": False},
        {"device": "auto"},
    ],
)
def test_the_key_holds_what_changes_a_graph(change):
    run()
    changed = run(**change)
    assert cache_info().misses == 2
    assert bytes_of(changed) == bytes_of(run(**{**change, "backend": "numpy", "device": None}))


def test_the_cache_drops_the_entry_used_longest_ago():
    cache, built = GraphCache(capacity=2), []
    for key in "abacab":
        cache.get(key, lambda key=key: built.append(key) or key)
    assert built == ["a", "b", "c", "b"]
    assert cache.info().size == 2


def test_many_threads_compile_once_and_get_their_own_results():
    weights = [weight_of("gaussian", (300 + seed, 2048), "float16", seed) for seed in range(8)] * 6
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(run, weights))
    assert (cache_info().misses, cache_info().hits) == (1, len(weights) - 1)
    assert [bytes_of(result) for result in results] == [bytes_of(run(weight, backend="numpy")) for weight in weights]


@pytest.mark.parametrize("setting", ["DYNAMIC_COMPRESSION=1", "INPUT_DTYPE=fp32", "INT8_OUTPUT=0", "SHARE_OUTPUTS=1"])
def test_a_toggle_changes_no_byte(monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    engine = Engine.open()

    @settings(max_examples=40)
    @given(cases())
    def check(case):
        assert case.run(engine) == case.run(REFERENCE)

    assert engine.backend.name == "openvino"
    check()


def test_dynamic_shapes_need_one_graph_for_a_rank(monkeypatch):
    monkeypatch.setenv("DYNAMIC_COMPRESSION", "1")
    for size in (16, 32, 64, None):
        run(group_size=size)
    assert cache_info().misses == 1


def test_recompile_is_read_at_call_time_and_the_argument_wins(monkeypatch):
    run()
    monkeypatch.setenv("RECOMPILE", "1")
    run()
    run()
    run(recompile=False)
    assert (cache_info().misses, cache_info().hits, cache_info().size) == (3, 1, 1)


@pytest.mark.parametrize("backend", ["openvino", "native", "numpy", "torch"])
@pytest.mark.parametrize(("name", "dtype"), [("fp16", "float16"), ("BF16", "bfloat16")])
def test_input_dtype_narrows_the_weight(monkeypatch, backend, name, dtype):
    weight = weight_of("gaussian", (8, 64), "float32")
    expected, unnarrowed = bytes_of(run(weight.astype(dtype), backend="numpy")), bytes_of(run(weight, backend="numpy"))
    monkeypatch.setenv("INPUT_DTYPE", name)
    assert bytes_of(run(weight, backend=backend)) == expected != unnarrowed


def test_narrowing_that_overflows_is_an_error():
    with pytest.raises(WcompressError, match="too large for float16, which INPUT_DTYPE"):
        run(np.full((2, 64), 1e6, np.float32), input_dtype="fp16")


def test_shared_outputs_last_until_the_same_thread_calls_again():
    first = run(share_outputs=True)
    kept = bytes_of(first)
    run(-WEIGHT)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, -WEIGHT, share_outputs=True).result()
    assert bytes_of(first) == kept
    assert np.shares_memory(run(-WEIGHT, share_outputs=True).codes, first.codes)


@pytest.mark.parametrize(
    ("name", "valid"), [("RECOMPILE", "0, 1"), ("INT8_OUTPUT", "0, 1"), ("INPUT_DTYPE", "fp32, fp16, bf16")]
)
def test_a_bad_value_names_the_variable_and_the_valid_values(monkeypatch, name, valid):
    monkeypatch.setenv(name, "maybe")
    with pytest.raises(WcompressError, match=f"{name} cannot be 'maybe'. Valid values: {valid}"):
        run()


def test_a_device_that_rounds_wrongly_is_refused(monkeypatch):
    monkeypatch.setattr(ops.GraphOps, "round", lambda self, x: ops.Term(ops.opset.round(x.node, "half_away_from_zero")))
    with pytest.raises(WcompressError, match=r"CPU device computes .* wrongly, so it is refused"):
        run()
    assert cache_info().size == 0


def test_auto_takes_the_fastest_unless_a_device_or_toggle_is_named(monkeypatch):
    assert Engine.open().backend.name == "native"
    assert Engine.open(device="CPU").backend.name == "openvino"
    assert Engine.open(recompile=False).backend.name == "openvino"
    monkeypatch.setattr(native, "extension", lambda: None)
    assert Engine.open().backend.name == "openvino"


@pytest.mark.parametrize("mode", ["int4_asym", "int8_sym"])
def test_a_scheduler_that_has_only_the_cpu_gives_the_same_values(mode):
    weight = np.random.default_rng(0).standard_normal((8, 128), np.float32)
    found = compress_decompress(weight, mode, group_size=64, device="AUTO:CPU")
    assert np.array_equal(found, compress_decompress(weight, mode, group_size=64, backend="numpy"))
