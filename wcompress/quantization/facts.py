"""What a strategy goes by: plain facts of the model and its data."""

from dataclasses import dataclass, field

from ..data.dataset import Kind


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What kind of model it is."""

    is_decoder: bool = False  # it continues a text, with no encoder before it
    has_encoder: bool = False  # beside a decoder
    compiles_to_sample: bool = False  # it can write text, and is compiled whole for that
    takes_tokens: bool = False  # so that it can be run with no dataset
    reads_text: bool = False  # it has a tokenizer too
    reads_rows: bool = False  # a dataset's row is one item for it, as for a classifier or a translator
    may_classify: bool = False


@dataclass(frozen=True, kw_only=True)
class Facts:
    values: int  # of all the weights
    inputs: int = 0  # of all the weights
    judged_tokens: int = 1024  # whose logits can be held at once
    is_graph: bool = True  # and no Torch module
    has_state: bool = False  # as a decoder has. This much is known without the traits.
    rounds_below_8_bits: bool = True
    is_coarse: bool = False  # most of the values that are rounded have few bits, and a scale that spans very many
    learns_tables: bool = False
    accelerator: str | None = None  # that is to do the work
    runs_on_accelerator: bool = False  # the model too, and not only the rounding
    traits: Traits = field(default_factory=Traits)
    data: Kind | None = None
    items: int = 0  # of the dataset, counted only as far as matters
    # The memory that the costly steps would take.
    gptq_bytes: float = 0
    backward_bytes: float = 0
    sampling_bytes: float = 0
