"""Writes the files beside it. It needs Paddle; the tests that read them do not."""

from pathlib import Path

import numpy as np
import paddle
from paddle import nn


class Tiny(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.gru = nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.GRU(2, 3)
        self.norm._mean.set_value(paddle.randn([2]))

    def forward(self, x):
        columns = self.norm(self.conv(x)).mean(2).transpose([0, 2, 1])
        y = self.gru(columns)[0] * 2
        y[:, 0] = 0.5
        total, sums = y[:, 0], []
        for t in range(y.shape[1]):
            total = total + y[:, t]
            sums.append(total)
        if x.mean() > 0:
            total = total * 2
        return total, paddle.stack(sums, 1).reshape([x.shape[0], -1])


if __name__ == "__main__":
    paddle.seed(0)
    model, folder, arrays = Tiny(), Path(__file__).parent, {}
    spec = paddle.static.InputSpec([None, 1, 4, None], name="image")
    paddle.jit.save(model, str(folder / "model"), input_spec=[spec])
    model.train()
    model.norm.eval()  # a recurrent layer has a gradient only in training mode
    for i, shape in enumerate([(1, 1, 4, 5), (3, 1, 4, 6)]):
        x = paddle.randn(shape) + (2 * i - 1)
        x.stop_gradient = False
        total, sums = model(x)
        total.sum().backward()
        arrays |= {f"x{i}": x, f"total{i}": total, f"sums{i}": sums, f"grad{i}": x.grad}
    np.savez(folder / "expected.npz", **{name: x.numpy() for name, x in arrays.items()})
