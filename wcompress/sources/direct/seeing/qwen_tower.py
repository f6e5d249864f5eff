"""Qwen's vision tower, as three parts. The caller puts the patches' embeddings and their positions together."""

from ..fields import MOST_LAYERS, Fields
from ..heads import attention, rotated
from ..layers import Layers
from ..ledger import Ledger
from ..model import Graph, graph_of
from ..nodes import GELU, Port, Scope, given, i64

_STORED = "model.visual."
_EPSILON = 1e-6
_DEFAULTS = {
    "depth": 27,
    "hidden_size": 1152,
    "hidden_act": "gelu_pytorch_tanh",
    "intermediate_size": 4304,
    "num_heads": 16,
    "in_channels": 3,
    "patch_size": 16,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "out_hidden_size": 3584,
    "num_position_embeddings": 2304,
}


class QwenTower:
    def __init__(self, top: Fields, text_width: int, *, has_deepstack: bool) -> None:
        fields = top.part("vision_config", _DEFAULTS | {"deepstack_visual_indexes": [8, 16, 24] * has_deepstack})
        self._depth = fields.size("depth", most=MOST_LAYERS)
        self._width, self._inner = fields.size("hidden_size"), fields.size("intermediate_size")
        self._heads = fields.heads("num_heads", self._width)
        self._activation = fields.activation("hidden_act")
        self._patch = fields.size("in_channels"), fields.size("temporal_patch_size"), *[fields.size("patch_size")] * 2
        self._merged_width = self._width * fields.size("spatial_merge_size") ** 2
        self._positions = fields.size("num_position_embeddings")
        self._text_width = fields.size("out_hidden_size", least=text_width, most=text_width)
        self.deepstack = fields.items("deepstack_visual_indexes") or []  # the blocks whose outputs the decoder gets too
        if self.deepstack != [index for index in range(self._depth) if index in self.deepstack]:
            raise fields.wrong("deepstack_visual_indexes", f"a rising list of blocks below {self._depth}")
        if bool(self.deepstack) != has_deepstack:
            raise fields.unknown("deepstack_visual_indexes")
        fields.check_config_read()

    def graphs(self, ledger: Ledger, float_type: str) -> dict[str, Graph]:
        return {
            "vision_embeddings": self._patches(Layers(ledger, float_type, {"": f"{_STORED}patch_embed."})),
            "vision_embeddings_pos": self._places(Layers(ledger, float_type, {"": f"{_STORED}pos_embed."})),
            "vision_embeddings_merger": self._blocks(Layers(ledger, float_type, {"": _STORED}, _EPSILON)),
        }

    def _patches(self, layers: Layers) -> Graph:
        scope, pixels = Scope(), given("hidden_states", [-1, -1], "f32")
        patches = scope.reshape(pixels, [-1, *self._patch], special_zero=False)
        embedded = layers.convolution(scope / "proj", patches, (self._width, *self._patch), strides=self._patch[1:])
        outputs = {"last_hidden_state": scope.reshape(embedded, [-1, self._width], special_zero=False)}
        return graph_of(layers, {"hidden_states": pixels}, outputs)

    def _places(self, layers: Layers) -> Graph:
        """The embeddings of the four nearest points of its grid, for each patch."""
        corners = given("input", [4, -1])
        rows, _ = layers.embedding(Scope(), corners, (self._positions, self._width))
        return graph_of(layers, {"input": corners}, {"last_hidden_state": rows})

    def _blocks(self, layers: Layers) -> Graph:
        shapes = {
            "hidden_states": [-1, self._width],
            "attention_mask": [1, -1, -1],
            "rotary_pos_emb": [-1, self._width // self._heads // 2],
        }
        root, inputs = Scope(), {name: given(name, shape, "f32") for name, shape in shapes.items()}
        stream, mask, angles = inputs.values()
        twice = root.concat([angles, angles], -1)
        tables = [root.unsqueeze(root(kind.lower(), kind, twice), -2) for kind in ("Cos", "Sin")]
        earlier: list[Port] = []
        for index in range(self._depth):
            scope = root / "blocks" / index
            source = layers.layer_norm(scope / "norm1", stream)
            stream = scope.add(stream, self._attention(layers, scope / "attn", source, mask, tables))
            source = layers.layer_norm(scope / "norm2", stream)
            stream = scope.add(stream, _mlp(layers, scope / "mlp", source, self._inner, self._width, self._activation))
            if index in self.deepstack:
                merger = root / "deepstack_merger_list" / len(earlier)
                merged = layers.layer_norm(merger / "norm", self._merged(merger, stream))
                earlier.append(root.unsqueeze(_mlp(layers, merger, merged, self._merged_width, self._text_width), 0))
        merged = self._merged(root / "merger", layers.layer_norm(root / "merger" / "norm", stream))
        outputs = {"last_hidden_state": _mlp(layers, root / "merger", merged, self._merged_width, self._text_width)}
        if earlier:
            outputs["deepstack_feature_lists"] = root.concat(earlier, 0)
        return graph_of(layers, inputs, outputs)

    def _merged(self, scope: Scope, patches: Port) -> Port:
        """Neighbours become one token."""
        return scope.reshape(patches, [-1, self._merged_width], special_zero=False)

    def _attention(self, layers: Layers, scope: Scope, source: Port, mask: Port, tables: list[Port]) -> Port:
        width, (cos, sin) = self._width // self._heads, tables
        whole = scope.reshape(
            layers.linear(scope / "qkv", source, 3 * self._width, bias=True), [0, 3, self._heads, width]
        )
        thirds = scope.node("unbind", "Split", scope.transpose(whole, 1, 0, 2, 3), i64(0), num_splits=3).outputs()
        query, key, value = (scope("unbind", "Squeeze", third, i64(0)) for third in thirds)
        operands = rotated(scope, query, cos, sin, width), rotated(scope, key, cos, sin, width), value
        mixed = attention(scope, *(scope.transpose(each, 1, 0, 2) for each in operands), mask)
        mixed = scope.reshape(scope.transpose(mixed, 1, 0, 2), [0, self._width])
        return layers.linear(scope / "proj", mixed, self._width, bias=True)


def _mlp(layers: Layers, scope: Scope, source: Port, inner: int, outputs: int, activation: str = GELU) -> Port:
    hidden = scope.activation(layers.linear(scope / "linear_fc1", source, inner, bias=True), activation)
    return layers.linear(scope / "linear_fc2", hidden, outputs, bias=True)
