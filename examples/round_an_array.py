"""Use the primitives on a plain array.

python examples/round_an_array.py
"""

import numpy as np

from wcompress import INT4_ASYM
from wcompress.primitives import cache_info, compress


def main() -> None:
    weight = np.random.default_rng(0).standard_normal((1024, 4096)).astype(np.float16)
    for _ in range(3):
        quantized = compress(weight, INT4_ASYM, group_size=128, backend="openvino")
    error = np.linalg.norm(quantized.decompress() - weight) / np.linalg.norm(weight.astype(np.float32))
    print(f"{weight.nbytes} bytes became {quantized.codes.nbytes} of codes, with a relative error of {error:.2f}")
    print(cache_info())


if __name__ == "__main__":
    main()
