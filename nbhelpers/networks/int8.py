"""BERT's layers in ONNX Runtime, with their large products in 8-bit integers.

The graph is built in memory from the loaded weights, so nothing is written anywhere.
"""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbhelpers.networks.packed import embed
from nbhelpers.networks.readers import WindowBatch

# Otherwise, from the moment it is imported, ONNX Runtime keeps a device id and reports to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

_FUSED = "com.microsoft"
# Without VNNI a processor adds pairs of products in 16 bits, which weights of a full 8 bits would overflow.
_LARGEST_WEIGHT = 63


class Int8Encoder:
    """Stands in for `BertBody.encode`. A test holds the two close."""

    def __init__(self, bert: Any, *, first_only: bool) -> None:
        graph = _Graph()
        x = "x"
        for layer in bert.encoder.layer:
            x = graph.layer(layer, x, only_first=first_only and layer is bert.encoder.layer[-1])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
        # It would fuse each sum with its norm, into a kernel that is slower than the two.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        onnxruntime.disable_telemetry_events()  # Windows' own tracing does not heed the variable
        self.session = onnxruntime.InferenceSession(graph.model("x", x), options, ["CPUExecutionProvider"])
        self.bert = bert

    def __call__(self, batch: WindowBatch) -> Tensor:
        windows = embed(self.bert, batch.ids, batch.lengths).split(batch.lengths)
        states = [self.session.run(None, {"x": window[None].numpy()})[0][0] for window in windows]
        return torch.from_numpy(np.concatenate(states))


class _Graph:
    """Each method adds nodes, and returns the name of their result. States are (1, pieces, width)."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def layer(self, layer: Any, x: str, *, only_first: bool) -> str:
        attention = layer.attention.self
        rounded = self.rounded(x)
        asking = self.add("Gather", x, np.array([0]), axis=1) if only_first else x
        q = self.linear(attention.query, self.rounded(asking) if only_first else rounded)
        k, v = self.linear(attention.key, rounded), self.linear(attention.value, rounded)
        biases = torch.cat([attention.query.bias, attention.key.bias, attention.value.bias])
        heads = attention.num_attention_heads
        context = self.add("MultiHeadAttention", q, k, v, biases, num_heads=heads, domain=_FUSED)
        x = self.add_and_norm(layer.attention.output, context, asking)
        wide = self.linear(layer.intermediate.dense, self.rounded(x))
        wide = self.add("BiasGelu", wide, layer.intermediate.dense.bias, domain=_FUSED)
        return self.add_and_norm(layer.output, wide, x)

    def add_and_norm(self, block: Any, update: str, x: str) -> str:
        update = self.linear(block.dense, self.rounded(update))
        norm = block.LayerNorm
        total = self.add("Add", self.add("Add", update, block.dense.bias), x)
        return self.add("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    def rounded(self, x: str) -> tuple[str, str]:
        """-> whole numbers around 128, and each piece's step.

        A few of BERT's pieces have huge values, and one step for all would round the others away.
        """
        high, low = self.add("ReduceMax", x, axes=[2]), self.add("ReduceMin", x, axes=[2])
        largest = self.add("Max", high, self.add("Neg", low), np.float32(1e-12))
        step = self.add("Div", largest, np.float32(127))
        steps = self.add("Reshape", step, np.array([-1]))
        middles = self.add("Expand", np.uint8(128), self.add("Shape", steps))
        return self.add("QuantizeLinear", x, steps, middles, axis=1), step

    def linear(self, layer: nn.Linear, rounded: tuple[str, str]) -> str:
        """Without the bias, which the caller adds. Each output has a step of its own."""
        steps = layer.weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        weights = (layer.weight / steps[:, None]).round().to(torch.int8).T
        return self.add(
            "MatMulIntegerToFloat", rounded[0], weights, rounded[1], steps, np.uint8(128), domain=_FUSED
        )

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is an earlier result's name, or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"result{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, first: str, last: str) -> bytes:
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in (first, last)]
        graph = helper.make_graph(self.nodes, "bert", ends[0], ends[1], self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()
