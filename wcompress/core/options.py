"""The argument types of `compress_weights`. All but `Rule` have the names and fields that NNCF gives them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class QuantizationPreset(StrEnum):
    """NNCF's, for `quantize`."""

    PERFORMANCE = "performance"
    MIXED = "mixed"


class ModelType(StrEnum):
    """NNCF's, for `quantize`."""

    TRANSFORMER = "transformer"


class TargetDevice(StrEnum):
    """NNCF's, for `quantize`."""

    ANY = "ANY"
    CPU = "CPU"
    CPU_SPR = "CPU_SPR"
    GPU = "GPU"
    NPU = "NPU"


class BackupMode(StrEnum):
    """The mode for weights that do not get the main one, such as embeddings. `NONE` leaves them as they are."""

    NONE = "none"
    INT8_SYM = "int8_sym"
    INT8_ASYM = "int8_asym"
    MXFP8_E4M3 = "mxfp8_e4m3"
    FP8_E4M3 = "fp8_e4m3"


class SensitivityMetric(StrEnum):
    """NNCF's statistics for ranking weights. Without one, wcompress measures each weight's effect on the output."""

    WEIGHT_QUANTIZATION_ERROR = "weight_quantization_error"
    HESSIAN_INPUT_ACTIVATION = "hessian_input_activation"
    MEAN_ACTIVATION_VARIANCE = "mean_activation_variance"
    MAX_ACTIVATION_VARIANCE = "max_activation_variance"
    MEAN_ACTIVATION_MAGNITUDE = "mean_activation_magnitude"


class CompressionFormat(StrEnum):
    """How NNCF writes a compressed weight into the graph. wcompress supports only `DQ`."""

    DQ = "dequantize"
    FQ = "fake_quantize"
    FQ_LORA = "fake_quantize_with_lora"
    FQ_LORA_NLS = "fake_quantize_with_lora_nls"


class GroupSizeFallbackMode(StrEnum):
    """What happens to a weight whose rows the given group size does not divide.

    `ERROR` refuses the run, `IGNORE` leaves the weight as it is, and `ADJUST` looks for a smaller size that fits.
    """

    ERROR = "error"
    IGNORE = "ignore"
    ADJUST = "adjust"


@dataclass
class Subgraph:
    """For an `IgnoredScope`: the nodes on any path from a node named in `inputs` to one named in `outputs`."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass
class IgnoredScope:
    """Nodes whose weights stay as they are.

    Attributes:
        names: The exact names of nodes, or the paths of a Torch module's layers.
        patterns: Regular expressions, which are matched from the start of a name.
        types: Types of node, such as "Gather", or the class names of a Torch module's layers.
        subgraphs: Stretches of an OpenVINO graph.
        validate: Whether an entry that matches nothing is an error.
    """

    names: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    subgraphs: list[Subgraph] = field(default_factory=list)
    validate: bool = True


@dataclass(frozen=True)
class Rule:
    """Sets the mode of chosen weights. Where several rules match a weight, the last one decides.

    Attributes:
        pattern: A regular expression, which is searched for in the names of a weight and of the nodes that read it.
        mode: A `CompressWeightsMode`, or "none" to keep the weight as it is.
        group_size: How many values share a scale, or -1 for a whole channel. None chooses a size that fits.
    """

    pattern: str
    mode: str
    group_size: int | None = None


class Dataset:
    """Data for calibration or evaluation, in the form that NNCF takes.

    Args:
        data_source: The items.
        transform_func: Turns one item into the model's inputs. Without it, the items are the inputs.
    """

    def __init__(self, data_source: Iterable[Any], transform_func: Callable[[Any], Any] | None = None) -> None:
        self._items, self._transform = data_source, transform_func

    def get_inference_data(self) -> Iterator[Any]:
        """The model's inputs for each item."""
        return iter(self._items) if self._transform is None else map(self._transform, self._items)


@dataclass
class AdvancedAWQParameters:
    """NNCF's settings for AWQ. wcompress has its own, so every field must keep its default."""

    subset_size: int = 32
    percent_to_apply: float = 0.002
    alpha_min: float = 0.0
    alpha_max: float = 1.0
    steps: int = 100
    prefer_data_aware_scaling: bool = True


@dataclass
class AdvancedScaleEstimationParameters:
    """NNCF's settings for scale estimation. wcompress has its own, so every field must keep its default."""

    subset_size: int = 64
    initial_steps: int = 5
    scale_steps: int = 5
    weight_penalty: float = -1.0


@dataclass
class AdvancedGPTQParameters:
    """NNCF's settings for GPTQ. wcompress has its own, so every field must keep its default."""

    damp_percent: float = 0.1
    block_size: int = 128
    subset_size: int = 128


@dataclass
class AdvancedLoraCorrectionParameters:
    """Settings for `lora_correction`. Only `adapter_rank`, the rank of each adapter, may differ from its default."""

    adapter_rank: int = 8
    num_iterations: int = 3
    apply_regularization: bool = True
    subset_size: int = 128
    use_int8_adapters: bool = True


@dataclass
class AdvancedAdaptiveCodebookParameters:
    """Settings for the mode "adaptive_codebook".

    Attributes:
        value_type: The type that the table is stored as: "f8e4m3", "float16" or "int8".
        across_blocks: Must stay False, since each weight gets a table of its own.
        num_elements: The size of the table, from 2 to 256.
    """

    value_type: str = "f8e4m3"
    across_blocks: bool = False
    num_elements: int = 16


@dataclass
class AdvancedCompressionParameters:
    """NNCF's `advanced_parameters`. A field that is not listed here must keep its default.

    Attributes:
        group_size_fallback_mode: What happens to a weight that the given group size does not divide.
        min_adjusted_group_size: The smallest group size that `ADJUST` may choose.
        lora_correction_params: The rank of the adapters that `lora_correction` adds.
        codebook: The 2 to 256 values of the mode "codebook". The mode "adaptive_codebook" starts from them.
        adaptive_codebook_params: The size and type of a learned table.
    """

    statistics_path: str | None = None
    lora_adapter_rank: int = 256
    group_size_fallback_mode: GroupSizeFallbackMode = GroupSizeFallbackMode.ERROR
    min_adjusted_group_size: int = 32
    awq_params: AdvancedAWQParameters = field(default_factory=AdvancedAWQParameters)
    scale_estimation_params: AdvancedScaleEstimationParameters = field(
        default_factory=AdvancedScaleEstimationParameters
    )
    gptq_params: AdvancedGPTQParameters = field(default_factory=AdvancedGPTQParameters)
    lora_correction_params: AdvancedLoraCorrectionParameters = field(default_factory=AdvancedLoraCorrectionParameters)
    backend_params: dict[str, Any] = field(default_factory=dict)
    codebook: Any = None
    adaptive_codebook_params: AdvancedAdaptiveCodebookParameters = field(
        default_factory=AdvancedAdaptiveCodebookParameters
    )
