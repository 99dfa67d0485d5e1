"""Small Paddle models of the kinds that people export, with sizes read from their inputs."""

from tests.parity.oracle import paddle

nn, F = paddle.nn, paddle.nn.functional


class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(4, 16, padding_idx=0), nn.Embedding(64, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu")
        self.norm, self.encoder = nn.LayerNorm(16), nn.TransformerEncoder(layer, 2)
        self.pooler = nn.Linear(16, 16)

    def forward(self, tokens):
        places = paddle.cumsum(paddle.ones_like(tokens), axis=-1) - 1
        mask = paddle.unsqueeze((tokens == 0).astype("float32") * -1e4, axis=[1, 2])
        hidden = self.encoder(self.norm(self.words(tokens) + self.places(places)), mask)
        return hidden, paddle.tanh(self.pooler(hidden[:, 0]))


class Gpt(nn.Layer):
    """With rotary positions, grouped keys, RMS norm and tied embeddings."""

    def __init__(self):
        super().__init__()
        self.words, self.qkv, self.gate = nn.Embedding(4, 16), nn.Linear(16, 32), nn.Linear(16, 32)
        self.register_buffer("rates", 100.0 ** -(paddle.arange(2) / 2), persistable=False)
        self.register_buffer("allowed", paddle.tril(paddle.ones([32, 32])).astype("bool"))

    def rotated(self, x):
        angles = paddle.outer(paddle.arange(x.shape[1], dtype="float32"), self.rates)
        angles = paddle.concat([angles, angles], -1)[None, :, None, :]
        turned = paddle.concat([-x[..., 2:], x[..., :2]], -1)
        return x * angles.cos() + turned * angles.sin()

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens)
        normed = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q, k, v = self.qkv(normed).reshape([batch, length, 8, 4]).split([4, 2, 2], 2)
        q, k, v = self.rotated(q), self.rotated(k).repeat_interleave(2, 2), v.tile([1, 1, 2, 1])
        scores = paddle.einsum("bqhd,bkhd->bhqk", q, k) / 2
        scores = scores.masked_fill(~self.allowed[:length, :length], float("-inf"))
        mixed = (F.softmax(scores) @ v.transpose([0, 2, 1, 3])).transpose([0, 2, 1, 3])
        mixed = mixed + F.scaled_dot_product_attention(q, k, v, is_causal=True, training=False)
        left, right = self.gate(x + mixed.flatten(2)).chunk(2, -1)
        logits = paddle.matmul(F.silu(left) * right, self.words.weight, transpose_y=True)
        return logits, logits[:, -1].argmax(-1)


class Vit(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2D(3, 16, 4, 4), self.create_parameter([1, 1, 16])
        self.places, self.qkv = self.create_parameter([1, 16, 3, 3]), nn.Linear(16, 48)
        self.norm = nn.LayerNorm(16)

    def forward(self, x):
        x = self.patches(x)
        x = x + F.interpolate(self.places, size=x.shape[2:], mode="bicubic")
        x = paddle.concat([self.token.expand([x.shape[0], -1, -1]), x.flatten(2).mT], 1)
        qkv = self.qkv(self.norm(x)).reshape([-1, x.shape[1], 3, 2, 8]).transpose([2, 0, 3, 1, 4])
        weights = F.softmax(qkv[0] @ qkv[1].transpose([0, 1, 3, 2]) * 8**-0.5)
        x = x + (weights @ qkv[2]).transpose([0, 2, 1, 3]).reshape([0, 0, 16])
        return F.gelu(x[:, 0] + x[:, 1:].mean(1))


class Swin(nn.Layer):
    def __init__(self):
        super().__init__()
        self.patches, self.qkv = nn.Conv2D(3, 8, 2, 2), nn.Linear(8, 24)
        self.table = self.create_parameter([25, 1])
        self.register_buffer("offsets", paddle.randint(0, 25, [9, 9]))

    def windows(self, x):
        batch, height, width, channels = x.shape
        x = x.reshape([batch, height // 3, 3, width // 3, 3, channels])
        return x.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 9, channels])

    def forward(self, x):
        x = self.patches(x).transpose([0, 2, 3, 1])
        batch, height, width, _ = x.shape
        margins = [0, (3 - width % 3) % 3, 0, (3 - height % 3) % 3]
        padded = paddle.roll(F.pad(x, margins, data_format="NHWC"), (-1, -1), (1, 2))
        rows, columns = padded.shape[1], padded.shape[2]
        regions, count = paddle.zeros([1, rows, columns, 1]), 0
        for down in (slice(0, -3), slice(-3, -1), slice(-1, None)):
            for across in (slice(0, -3), slice(-3, -1), slice(-1, None)):
                regions[:, down, across, :] = count
                count += 1
        regions = self.windows(regions).squeeze(-1)
        mask = -100.0 * (regions.unsqueeze(1) != regions.unsqueeze(2)).astype("float32")
        q, k, v = self.qkv(self.windows(padded)).split(3, -1)
        bias = paddle.index_select(self.table, self.offsets.flatten()).reshape([9, 9])
        scores = (q @ k.mT + bias).reshape([batch, -1, 9, 9]) + mask
        y = F.softmax(scores.reshape([-1, 9, 9])) @ v
        y = y.reshape([batch, rows // 3, columns // 3, 3, 3, 8]).transpose([0, 1, 3, 2, 4, 5])
        y = paddle.roll(y.reshape([batch, rows, columns, 8]), (1, 1), (1, 2))
        x = x + y[:, :height, :width]
        return paddle.concat([x[:, 0::2, 0::2], x[:, 1::2, 1::2]], -1)


class UNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2D(3, 4, 3, padding="SAME"), nn.GroupNorm(2, 4), nn.Mish()
        )
        self.down = nn.Sequential(
            nn.MaxPool2D(3, 2, ceil_mode=True),
            nn.Conv2D(4, 8, 3, padding=2, dilation=2, padding_mode="reflect"),
            nn.InstanceNorm2D(8),
            nn.PReLU(8),
        )
        self.up, self.last = nn.Conv2DTranspose(8, 4, 2, 2), nn.Conv2D(16, 4, 1)

    def forward(self, x):
        skip = self.first(x)
        low = self.down(skip)
        size = paddle.shape(skip)[2:]
        context = F.interpolate(F.adaptive_avg_pool2d(low, 3), size, mode="bilinear")
        up = F.interpolate(self.up(low), size, mode="bilinear", align_corners=True)
        y = F.pixel_shuffle(self.last(paddle.concat([skip, up, context], 1)), 2)
        return F.interpolate(y, scale_factor=1.5)


class Yolo(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(12, 8, 3, 2, 1), nn.BatchNorm2D(8), nn.Silu())
        self.head = nn.Conv2D(16, 14, 1)

    def forward(self, x):
        quarters = [x[:, :, ::2, ::2], x[:, :, 1::2, ::2], x[:, :, ::2, 1::2], x[:, :, 1::2, 1::2]]
        x = self.body(paddle.concat(quarters, 1))
        raw = self.head(paddle.concat([x, F.max_pool2d(x, 5, 1, 2)], 1))
        batch, _, height, width = raw.shape
        y = F.sigmoid(raw.reshape([batch, 2, 7, height, width]).transpose([0, 1, 3, 4, 2]))
        down, across = paddle.meshgrid(paddle.arange(height), paddle.arange(width))
        y[..., :2] = (y[..., :2] * 2 - 0.5 + paddle.stack([across, down], -1).astype("float32")) * 4
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * 8
        rows = y.reshape([batch, -1, 7])[0]
        rows = rows[rows[:, 4] > rows[:, 4].mean()]
        boxes = paddle.concat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
        kept = paddle.vision.ops.nms(boxes, 0.3, rows[:, 4])
        return y, paddle.gather(boxes, kept), paddle.topk(y[..., 4].flatten(1), 3)


class Crnn(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.Hardswish(), nn.AvgPool2D(2))
        self.gru, self.lstm = nn.GRU(4, 6, 2, "bidirect"), nn.LSTM(12, 5, 1, "bidirect")

    def forward(self, x, lengths):
        columns = self.body(x).max(2).transpose([0, 2, 1])
        y, states = self.lstm(self.gru(columns)[0], sequence_length=lengths + 2)
        return F.log_softmax(y), states


class Seq2Seq(nn.Layer):
    """A cell that is stepped once for each position of the input, with attention."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.BiRNN(nn.GRUCell(4, 3), nn.SimpleRNNCell(4, 3))
        self.cell = nn.LSTMCell(10, 6)

    def forward(self, x):
        memory, _ = self.encoder(x)
        hidden, cell, outputs = memory[:, -1], paddle.zeros([x.shape[0], 6]), []
        for t in range(x.shape[1]):
            context = (F.softmax(memory @ hidden.unsqueeze(-1), 1) * memory).sum(1)
            hidden, cell = self.cell(paddle.concat([x[:, t], context], -1), (hidden, cell))[1]
            outputs.append(hidden)
        return paddle.stack(outputs, 1)


class Greedy(nn.Layer):
    """Decodes until the values say to stop."""

    def __init__(self):
        super().__init__()
        self.words, self.cell, self.head = nn.Embedding(9, 4), nn.GRUCell(4, 4), nn.Linear(4, 9)

    def forward(self, x):
        state, tokens = x, paddle.zeros([x.shape[0], 1], "int64")
        total = paddle.zeros([])
        while total < 1.5:
            state, _ = self.cell(self.words(tokens[:, -1]), state)
            chances = F.softmax(self.head(state))
            tokens = paddle.concat([tokens, chances.argmax(-1, keepdim=True)], 1)
            total += chances.max()
        return state, tokens


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.model = nn.Transformer(8, 2, 1, 1, 16)

    def forward(self, source, target):
        mask = self.model.generate_square_subsequent_mask(target.shape[1])
        return self.model(source, target, tgt_mask=mask)
