import pytest

from wcompress import quantize

from ..graphs import CORE, relative_error, run
from ..static_graphs import feed_forward, pictures, residual_network, tokens

pytestmark = [pytest.mark.gpu, pytest.mark.skipif("GPU" not in CORE.available_devices, reason="needs a GPU")]


@pytest.mark.parametrize(("build", "data"), [(residual_network, pictures), (feed_forward, tokens)])
def test_static_int8_gives_the_originals_outputs(build, data):
    (item,), compiled = data(1, seed=500), CORE.compile_model(quantize(build(), data(32)), "GPU")
    assert relative_error(compiled(item)[0], run(build(), [item])[0]) < 0.04
    precisions = {node.get_rt_info()["runtimePrecision"].astype(str) for node in compiled.get_runtime_model().get_ops()}
    assert precisions & {"i8", "u8"}
