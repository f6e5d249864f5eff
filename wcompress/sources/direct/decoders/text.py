"""A decoder that reads tokens, and continues them, embeds them or gives them a class."""

from collections.abc import Mapping
from typing import Any

from ...checkpoint.tensors import WITHOUT_DRAFTS, NotUnderstood
from ..fields import Fields
from ..ledger import Ledger
from ..model import CLASSES, FEATURES, GENERATION, Graph, graph_of
from ..nodes import Port, given, i32, i64
from .decoder import HEAD, Decoder
from .families import FAMILIES
from .parts import BY_BLOCK, BY_KIND, Context

_BODIES = ("model.language_model.", "model.", "")  # how the names of a decoder's tensors may begin


class TextModel:
    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        family = FAMILIES[config["model_type"]]
        fields = Fields(config, family.fields)
        by_task = {GENERATION: f"{family.name}ForCausalLM"}
        if not family.is_hybrid:
            by_task |= {FEATURES: f"{family.name}Model", CLASSES: f"{family.name}ForSequenceClassification"}
        self._task, self.architecture = fields.architecture(by_task, task)
        if self.architecture not in (by_task[self._task], by_task[GENERATION]):
            raise NotUnderstood(f"it is a {self.architecture}, and the task is {task}")
        self._classes = fields.classes() if self._task == CLASSES else 0
        has_padding = self._classes and fields.get("pad_token_id") is not None
        self._padding = fields.size("pad_token_id", least=0) if has_padding else None
        self._decoder = Decoder(family, fields)

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        decoder, generates, is_hybrid = self._decoder, self._task == GENERATION, self._decoder.family.is_hybrid
        stored = next((body for body in _BODIES if ledger.holds(f"{body}layers.")), "model.")
        if decoder.tied:
            ledger.tie(f"{HEAD}.weight", f"{stored}embed_tokens.weight")
        if self._task == FEATURES:
            ledger.pass_over(rf"{HEAD}\.weight")
        drafts = "|".join(str(decoder.depth + index) for index in range(decoder.drafts))
        if decoder.drafts and ledger.pass_over(rf"(mtp|{stored}layers\.({drafts}))\..+"):
            ledger.notes.append(WITHOUT_DRAFTS)
        body = "" if self._task == FEATURES else "model"
        layers = decoder.layers(ledger, float_type, {f"{body}." if body else "": stored})
        names = ["input_ids", "attention_mask", *["position_ids"] * (generates and not is_hybrid)]
        state_name = (BY_KIND if is_hybrid else BY_BLOCK) if generates else None
        context = Context(layers, body, {name: given(name, [-1, -1]) for name in names}, state_name)
        stream, table = decoder.embedded(layers, context.model / "embed_tokens", context.inputs["input_ids"])
        states = decoder.states(context, stream)
        if generates:
            head = context.root / HEAD
            outputs = {"logits": decoder.logits(context, head, states[-1], table if decoder.tied else None)}
        elif self._classes:
            outputs = {"logits": layers.linear(context.root / "score", self._last(context, states[-1]), self._classes)}
        else:
            outputs = {"last_hidden_state": states[-1]}
        graph = graph_of(layers, context.inputs, outputs, context.sinks)
        if generates:
            decoder.list_states(graph.model, states)
        return {"": graph}

    def _last(self, context: Context, states: Port) -> Port:
        """The state of each row's last token that is not padding."""
        scope, tokens = context.root, context.inputs["input_ids"]
        is_text = context.inputs["attention_mask"]
        if self._padding is not None:
            is_text = scope.convert(scope("ne", "NotEqual", tokens, i64(self._padding)), "i64")
        places = scope.multiply(is_text, scope.range(i32(0), scope.pick(scope.shape_of(tokens), 1)))
        last = scope("argmax", "ReduceMax", places, i64([1]), keep_dims=False)
        return scope("index", "Gather", states, last, i64(1), batch_dims=1)
