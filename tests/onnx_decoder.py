"""Tiny decoders with random weights, written as Optimum writes them, and ONNX Runtime as their oracle."""

import json

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto

from onnx_encoder import expand
from onnx_support import END, Builder, declare, runtime_session

WORDS, POSITIONS, LAYERS, HEADS, HEAD_SIZE = 211, 400, 2, 4, 8
WIDTH = HEADS * HEAD_SIZE


class DecoderBuilder(Builder):
    """What the two families share."""

    kv_heads = HEADS

    def __init__(self, *, words=WORDS, positions=True, ignored=(), causal=True, tied="copy", narrow=False):
        super().__init__(opset=18)
        self.rng, self.narrow, self.tied, self.presents = np.random.default_rng(1), narrow, tied, []
        self.ids = self.input("input_ids", ["batch_size", "sequence_length"], np.int64)
        shape = ["batch_size", self.kv_heads, "past_sequence_length", HEAD_SIZE]
        names = (f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value"))
        self.pasts = [self.input(name, shape) for name in names]
        mask = self.input("attention_mask", ["batch_size", "past_sequence_length + sequence_length"], np.int64)
        self.batch, self.length, past = self.size(self.ids, 0), self.size(self.ids, 1), self.size(self.pasts[0], 2)
        self.total = self.Add(past, self.length)
        columns = self.Range(past, self.total, 1)
        self.positions = self.Unsqueeze(columns, [0])
        if positions:
            given = self.input("position_ids", ["batch_size", "sequence_length"], np.int64)
            self.positions = self.positions if given in ignored else given
        visible = self.LessOrEqual(self.Range(0, self.total, 1), self.Unsqueeze(columns, [1]) if causal else self.total)
        if mask not in ignored:
            visible = self.And(visible, self.Unsqueeze(self.Cast(mask, to=TensorProto.BOOL), [1, 2]))
        self.bias = self.Where(visible, 0.0, -np.inf)
        self.table = self.weight(words, WIDTH, scale=0.3)

    def weight(self, *shape, scale=None):
        values = self.rng.standard_normal(shape, np.float32) * np.float32(scale or 2 / np.sqrt(shape[0]))
        return values.astype(ml_dtypes.bfloat16).astype(np.float32) if self.narrow else values

    def named(self, x, name):
        self.nodes.append(onnx.helper.make_node("Identity", [x], [name]))
        return name

    def heads(self, x):
        return self.Transpose(self.Reshape(x, self.vector(self.batch, self.length, -1, HEAD_SIZE)), perm=[0, 2, 1, 3])

    def remember(self, new):
        past = self.pasts[len(self.presents)]
        self.presents.append(self.named(self.Concat(past, new, axis=-2), past.replace("past_key_values", "present")))
        if self.kv_heads == HEADS:
            return self.presents[-1]
        groups = self.vector(self.batch, self.kv_heads, HEADS // self.kv_heads, self.total, HEAD_SIZE)
        repeated = expand(self, self.Unsqueeze(self.presents[-1], [2]), groups)
        return self.Reshape(repeated, self.vector(self.batch, HEADS, self.total, HEAD_SIZE))

    def attend(self, q, k, v):
        k, v = self.remember(k), self.remember(v)
        root = HEAD_SIZE**-0.25
        scores = self.MatMul(self.Mul(q, root), self.Mul(self.Transpose(k, perm=[0, 1, 3, 2]), root))
        p = self.Softmax(self.Add(scores, self.bias), axis=-1)
        mixed = self.Transpose(self.MatMul(self.Where(self.IsNaN(p), 0.0, p), v), perm=[0, 2, 1, 3])
        return self.Reshape(mixed, self.vector(self.batch, self.length, -1))

    def build(self):
        table = self.constant(self.table)
        x = self.embed(self.Gather(table, self.ids))
        for _ in range(LAYERS):
            x = self.Add(x, self.attention(self.norm(x)))
            x = self.Add(x, self.feed_forward(self.norm(x)))
        copy = self.table.T.copy()
        copy[-1, -1] += self.tied == "nearly"
        head = self.Transpose(table) if self.tied == "shared" else copy
        return self.model(self.named(self.MatMul(self.norm(x), head), "logits"), *self.presents)

    def save(self, folder, **generation_config):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.build(), folder / "model.onnx")
        if generation_config:
            (folder / "generation_config.json").write_text(json.dumps(generation_config))
        return folder


class Gpt2(DecoderBuilder):
    """A table of positions, one projection for queries, keys and values, and Gemm on flattened rows."""

    def embed(self, x):
        return self.Add(x, self.Gather(self.weight(POSITIONS, WIDTH, scale=0.3), self.positions))

    def norm(self, x):
        return self.LayerNormalization(x, 1 + self.weight(WIDTH, scale=0.1), self.weight(WIDTH, scale=0.1))

    def linear(self, x, inputs, outputs):
        rows = self.Gemm(self.Reshape(x, [-1, inputs]), self.weight(inputs, outputs), self.weight(outputs, scale=0.1))
        return self.Reshape(rows, self.vector(self.batch, self.length, outputs))

    def attention(self, x):
        parts = self.Split(self.linear(x, WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2, outputs=3)
        return self.linear(self.attend(*map(self.heads, parts)), WIDTH, WIDTH)

    def feed_forward(self, x):
        return self.linear(self.Tanh(self.linear(x, WIDTH, 2 * WIDTH)), 2 * WIDTH, WIDTH)


class Llama(DecoderBuilder):
    """Grouped heads, rotary positions, RMS norms and a gated feed-forward layer."""

    kv_heads = HEADS // 2

    def embed(self, x):
        rates = (1000.0 ** -np.linspace(0, 1, HEAD_SIZE // 2, endpoint=False)).astype(np.float32)
        places = self.Unsqueeze(self.Cast(self.positions, to=TensorProto.FLOAT), [1])
        angles = self.Transpose(self.MatMul(rates.reshape(1, -1, 1), places), perm=[0, 2, 1])
        self.angles = self.Unsqueeze(self.Concat(angles, angles, axis=-1), [1])
        return x

    def norm(self, x):
        mean = self.ReduceMean(self.Pow(x, 2.0), [-1])
        return self.Mul(1 + self.weight(WIDTH, scale=0.1), self.Mul(x, self.Div(1.0, self.Sqrt(self.Add(mean, 1e-5)))))

    def rotate(self, x):
        half = HEAD_SIZE // 2
        turned = self.Concat(self.Neg(self.Slice(x, [half], [END], [3])), self.Slice(x, [0], [half], [3]), axis=-1)
        return self.Add(self.Mul(x, self.Cos(self.angles)), self.Mul(turned, self.Sin(self.angles)))

    def attention(self, x):
        counts = (HEADS, self.kv_heads, self.kv_heads)
        q, k, v = (self.heads(self.MatMul(x, self.weight(WIDTH, n * HEAD_SIZE))) for n in counts)
        return self.MatMul(self.attend(self.rotate(q), self.rotate(k), v), self.weight(WIDTH, WIDTH))

    def feed_forward(self, x):
        gate, up = (self.MatMul(x, self.weight(WIDTH, 2 * WIDTH)) for _ in range(2))
        return self.MatMul(self.Mul(self.Mul(gate, self.Sigmoid(gate)), up), self.weight(2 * WIDTH, WIDTH, scale=0.05))


def merged(for_prompts, for_steps):
    """One If on `use_cache_branch`, whose branches read the outer graph's inputs."""
    branches = {}
    for name, model in (("else_branch", for_prompts), ("then_branch", for_steps)):
        branches[name] = onnx.compose.add_prefix_graph(model.graph, name, rename_inputs=False)
        del branches[name].input[:]
    graph = for_steps.graph
    choice = onnx.helper.make_node("If", ["use_cache_branch"], [port.name for port in graph.output], **branches)
    inputs = [*graph.input, declare("use_cache_branch", bool, [1])]
    graph.CopyFrom(onnx.helper.make_graph([choice], "merged", inputs, graph.output))
    return for_steps


class Oracle:
    """Runs one sequence at a time in ONNX Runtime."""

    def __init__(self, path):
        self.session = runtime_session(path / "model.onnx" if path.is_dir() else path)
        self.inputs = {port.name: port.shape for port in self.session.get_inputs()}

    def run(self, tokens, pasts=None):
        """The next token's logits, and the pasts that follow."""
        shapes = {name: shape for name, shape in self.inputs.items() if name.startswith("past")}
        pasts = pasts or [np.zeros((1, shape[1], 0, shape[3]), np.float32) for shape in shapes.values()]
        past = pasts[0].shape[2]
        feed = dict(zip(shapes, pasts, strict=True)) | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, past + len(tokens)), np.int64),
            "position_ids": np.arange(past, past + len(tokens))[None],
            "use_cache_branch": np.array([past > 0]),
        }
        logits, *presents = self.session.run(None, {name: feed[name] for name in self.inputs})
        return logits[0, -1], presents

    def greedy(self, prompt, count):
        tokens, pasts = [], None
        while len(tokens) < count:
            logits, pasts = self.run(tokens[-1:] or prompt, pasts)
            tokens.append(int(logits.argmax()))
        return tokens

    def check(self, prompt, tokens):
        """Each token is the likeliest, give or take a rounding between two that are tied."""
        pasts = None
        for i, token in enumerate(tokens):
            logits, pasts = self.run(tokens[i - 1 : i] or prompt, pasts)
            assert logits[token] >= logits.max() - 1e-4, (prompt, i)


def prompts_of(*lengths, words=WORDS):
    rng = np.random.default_rng(lengths)
    return [rng.integers(0, words, length).tolist() for length in lengths]
