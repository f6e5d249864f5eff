"""BERT (Devlin et al., 2019) and the RoBERTas, which count their positions otherwise and name their heads otherwise."""

from collections.abc import Mapping
from typing import Any

from ...checkpoint.tensors import NotUnderstood
from ..fields import MOST_LAYERS, Fields
from ..heads import attention, heads_of, joined, key_mask
from ..layers import Layers
from ..ledger import Ledger
from ..model import CLASSES, FEATURES, Graph, graph_of
from ..nodes import GELU, Port, Scope, f32, given, i32, i64

BERTS = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta", "camembert": "Camembert"}
_WORDS, _TOKEN_CLASSES, _ANSWERS = "fill-mask", "token-classification", "question-answering"
_HEADS = {
    FEATURES: "Model",
    _WORDS: "ForMaskedLM",
    CLASSES: "ForSequenceClassification",
    _TOKEN_CLASSES: "ForTokenClassification",
    _ANSWERS: "ForQuestionAnswering",
}
_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": GELU,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
    "tie_word_embeddings": True,
}
_HARMLESS = (
    *("output_past", "directionality", "_num_labels", "num_labels", "sbert_ce_default_activation_function"),
    *("pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type"),
    *("sentence_transformers", "eos_token_ids"),
)


class Bert:
    def __init__(self, config: Mapping[str, Any], task: str | None) -> None:
        kind = config["model_type"]
        self._is_bert = kind == "bert"
        fields = Fields(config, _DEFAULTS | {"vocab_size": 50265 if kind == "roberta" else 30522})
        by_task = {each: BERTS[kind] + head for each, head in _HEADS.items()}
        self._task, self.architecture = fields.architecture(by_task, task)
        if self.architecture not in (by_task[self._task], *[by_task[_WORDS]] * (self._task == FEATURES)):
            raise NotUnderstood(f"it is a {self.architecture}, and the task is {task}")
        self._depth = fields.size("num_hidden_layers", most=MOST_LAYERS)
        self._width, self._inner = fields.size("hidden_size"), fields.size("intermediate_size")
        self._heads = fields.heads("num_attention_heads", self._width)
        self._activation, self._epsilon = fields.activation("hidden_act"), fields.number("layer_norm_eps")
        self._vocabulary, self._types = fields.size("vocab_size"), fields.size("type_vocab_size")
        self._positions = fields.size("max_position_embeddings")
        self._padding = 0 if self._is_bert else fields.size("pad_token_id", 1, least=0)
        self._classes, self._tied = fields.classes(), fields.flag("tie_word_embeddings")
        if fields.flag("is_decoder") or (self._task == _ANSWERS and self._classes != 2):
            raise fields.unknown("is_decoder" if fields.flag("is_decoder") else "id2label")
        fields.check_config_read(_HARMLESS, {"position_embedding_type": "absolute"})

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        module = "bert" if self._is_bert else "roberta"
        stored = f"{module}." * ledger.holds(f"{module}.")
        root = Scope()
        body = root if self._task == FEATURES else root / module
        layers = Layers(ledger, float_type, {f"{body.path}." if body.path else "": stored}, self._epsilon)
        if self._task == _WORDS and self._tied:
            head = "cls.predictions" if self._is_bert else "lm_head"
            ledger.tie(f"{head}.decoder.weight", f"{stored}embeddings.word_embeddings.weight")
            ledger.tie(f"{head}.decoder.bias", f"{head}.bias")
        names = ["input_ids", "attention_mask", *["token_type_ids"] * self._is_bert]
        inputs = {name: given(name, [-1, -1]) for name in names}
        stream, table = self._embedded(layers, body / "embeddings", inputs)
        mask = key_mask(body, body.convert(inputs["attention_mask"], "boolean"))
        for index in range(self._depth):
            stream = self._block(layers, body / "encoder" / "layer" / index, stream, mask)
        outputs = self._outputs(layers, root, stream, table)
        ledger.pass_over(rf"({stored}pooler|cls|lm_head)\..+")  # the heads of pretraining
        return {"": graph_of(layers, inputs, outputs)}

    def _embedded(self, layers: Layers, scope: Scope, inputs: Mapping[str, Port]) -> tuple[Port, Port]:
        """And the words' table."""
        tokens = inputs["input_ids"]
        words, table = layers.embedding(scope / "word_embeddings", tokens, (self._vocabulary, self._width))
        zeros = scope.expand(i64(0), scope.shape_of(tokens))
        types = inputs.get("token_type_ids") or zeros
        types, _ = layers.embedding(scope / "token_type_embeddings", types, (self._types, self._width))
        first = 0 if self._is_bert else self._padding + 1
        length = scope.pick(scope.shape_of(tokens), [1])
        places = scope.add(scope.range(i32(0), scope.pick(length, 0)), self._start(scope, first, length))
        if not self._is_bert:  # padding is not counted, and has a position of its own
            is_padding = scope("eq", "Equal", tokens, i64(self._padding))
            skipped = scope("cumsum", "CumSum", scope.convert(is_padding, "i64"), i64(1))
            places = scope("where", "Select", is_padding, i64(self._padding), scope("sub", "Subtract", places, skipped))
        places, _ = layers.embedding(scope / "position_embeddings", places, (self._positions, self._width))
        return layers.layer_norm(scope / "LayerNorm", scope.add(scope.add(words, types), places)), table

    def _start(self, scope: Scope, first: int, length: Port) -> Port:
        """The first position, or an error if the text has more tokens than positions, where a lookup gives zeros."""
        most = self._positions - first
        is_long = scope.convert(scope("gt", "Greater", length, i64(most)), "i64")
        # Two values cannot be spread over three.
        starts = scope("expand", "Broadcast", i64([first, first]), scope.add(is_long, i64(2)), mode="numpy")
        starts.get_node().set_friendly_name(f"a text may have at most {most} tokens")
        return scope.unsqueeze(scope.pick(starts, [0]), 0)

    def _block(self, layers: Layers, block: Scope, stream: Port, mask: Port) -> Port:
        def with_update(scope: Scope, hidden: Port) -> Port:
            update = layers.linear(scope / "dense", hidden, self._width, bias=True)
            return layers.layer_norm(scope / "LayerNorm", scope.add(update, stream))

        scope = block / "attention" / "self"
        projected = (layers.linear(scope / name, stream, self._width, bias=True) for name in ("query", "key", "value"))
        mixed = attention(scope, *(heads_of(scope, each, self._heads) for each in projected), mask)
        stream = with_update(block / "attention" / "output", joined(scope, mixed, self._width))
        scope = block / "intermediate"
        hidden = scope.activation(layers.linear(scope / "dense", stream, self._inner, bias=True), self._activation)
        return with_update(block / "output", hidden)

    def _outputs(self, layers: Layers, root: Scope, states: Port, table: Port) -> dict[str, Port]:
        if self._task == FEATURES:
            return {"last_hidden_state": states}
        if self._task == _WORDS:
            return {"logits": self._words(layers, root, states, table)}
        if self._task == _ANSWERS:
            both = layers.linear(root / "qa_outputs", states, 2, bias=True)
            ends = enumerate(("start_logits", "end_logits"))
            return {name: root("select", "Gather", both, i64(place), i64(2)) for place, name in ends}
        last = "classifier"
        if self._task == CLASSES:
            pooler, last = ("bert.pooler.dense", last) if self._is_bert else ("classifier.dense", "classifier.out_proj")
            first = root("select", "Gather", states, i64(0), i64(1))
            states = root("tanh", "Tanh", layers.linear(root / pooler, first, self._width, bias=True))
        return {"logits": layers.linear(root / last, states, self._classes, bias=True)}

    def _words(self, layers: Layers, root: Scope, states: Port, table: Port) -> Port:
        head = root / ("cls.predictions" if self._is_bert else "lm_head")
        inner, norm = (head / "transform", "LayerNorm") if self._is_bert else (head, "layer_norm")
        hidden = layers.linear(inner / "dense", states, self._width, bias=True)
        hidden = layers.layer_norm(inner / norm, inner.activation(hidden, self._activation if self._is_bert else GELU))
        if not self._tied:
            return layers.linear(head / "decoder", hidden, self._vocabulary, bias=True)
        bias = f32(layers.values(head, "bias", self._vocabulary), 3)
        return head.add(layers.product(head / "decoder", hidden, table), bias)
