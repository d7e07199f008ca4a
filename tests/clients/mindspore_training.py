"""An ordinary MindSpore script, which knows nothing of Kiln. Trains a model and prints one line of JSON."""

import argparse
import json
import time
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops

RNG = np.random.default_rng(0)


def tensor(*shape, scale=1.0):
    return ms.Tensor((scale * RNG.standard_normal(shape)).astype(np.float32))


def dense(inputs, outputs):
    return nn.Dense(inputs, outputs, tensor(outputs, inputs, scale=inputs**-0.5), tensor(outputs, scale=0.1))


class Norm(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.gain = ms.Parameter(ms.Tensor(np.ones(width, np.float32)))
        self.bias = ms.Parameter(ms.Tensor(np.zeros(width, np.float32)))

    def construct(self, x):
        centred = x - x.mean(-1, True)
        return centred * ops.rsqrt((centred * centred).mean(-1, True) + 1e-5) * self.gain + self.bias


class Block(nn.Cell):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = Norm(width), Norm(width)
        self.query, self.key, self.value, self.merge = (dense(width, width) for _ in range(4))
        self.widen, self.narrow = dense(width, 4 * width), dense(4 * width, width)

    def split(self, x):
        return x.reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(0, 2, 1, 3)

    def construct(self, x):
        y = self.first_norm(x)
        query, key, value = self.split(self.query(y)), self.split(self.key(y)), self.split(self.value(y))
        scores = ops.softmax(ops.matmul(query, key.transpose(0, 1, 3, 2)) * query.shape[-1] ** -0.5)
        x = x + self.merge(ops.matmul(scores, value).transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.narrow(ops.gelu(self.widen(self.second_norm(x)), approximate="tanh"))


def make(name):
    """The network, and its inputs and targets."""
    if name == "transformer":
        return Block(128, 4), (tensor(8, 64, 128), tensor(8, 64, 128))
    if name == "encoder":
        return nn.SequentialCell([Block(512, 8) for _ in range(4)]), (tensor(8, 128, 512), tensor(8, 128, 512))
    network = nn.SequentialCell(dense(64, 256), nn.GELU(), dense(256, 256), nn.Tanh(), dense(256, 10))
    return network, (tensor(128, 64), tensor(128, 10))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=["mlp", "transformer", "encoder"])
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    network, batch = make(arguments.model)
    train = nn.TrainOneStepCell(nn.WithLossCell(network, nn.MSELoss()), nn.Adam(network.trainable_params(), 1e-3))
    losses, seconds = [], []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        losses.append(float(train(*batch).asnumpy()))
        seconds.append(time.perf_counter() - start)
    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    print(json.dumps({"losses": losses, "seconds": seconds, "loaded": sorted(x for x in mapped if "kernel_meta" in x)}))


if __name__ == "__main__":
    main()
