"""Compress an OpenVINO model, and measure what that cost.

python examples/compress_a_graph.py MODEL.xml OUTPUT.xml
"""

import sys

import openvino as ov

from wcompress import INT4_ASYM, compress_weights, evaluate


def main(source: str, output: str) -> None:
    original = ov.Core().read_model(source)
    compressed = compress_weights(original.clone(), mode=INT4_ASYM, on_report=print)
    ov.save_model(compressed, output, compress_to_fp16=False)
    print(evaluate(original, compressed))


if __name__ == "__main__":
    main(*sys.argv[1:])
