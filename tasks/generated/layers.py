"""The layers of generated tasks. A task's file holds a copy of those that it uses, so write them for its reader.

Each takes (batch, width) numbers in fp32, and its arguments are named after the file's sizes. All but the endings give
that shape back, with numbers of about the same size, so that every layer of a stack counts in the answer.
A task may have another format in place of `Linear`, and another function in place of `F.silu`.
List a new layer in grader/tools/generate/kinds.py.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def random_weights(*shape: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape).mul_(gain / shape[-1] ** 0.5).bfloat16())


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores = queries @ keys.float().mT / queries.shape[-1] ** 0.5
    return scores.softmax(-1) @ values.float()


def choose(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The places of the best scores, and each one's lead over the best that is left out.

    What is chosen is weighted by its lead, so it hardly matters which way a near-tie falls.
    """
    best, places = scores.topk(count + 1)
    return places[..., :-1], best[..., :-1] - best[..., -1:]


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = random_weights(outputs, inputs, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.bfloat16(), self.weight).float()


class Int8Linear(nn.Module):
    """A matrix of 8-bit codes, with a scale for each row."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.codes = nn.Buffer(torch.randint(-127, 128, (outputs, inputs), dtype=torch.int8))
        self.scales = nn.Buffer((torch.rand(outputs) + 0.5) * gain / (75 * inputs**0.5))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.bfloat16(), self.codes.bfloat16()) * self.scales


class Int4Linear(nn.Module):
    """A matrix of 4-bit codes, two to a byte with the even column's in the low bits. 32 columns share a scale."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.codes = nn.Buffer(torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8))
        self.scales = nn.Buffer(((torch.rand(outputs, inputs // 32) + 0.5) * gain / (5 * inputs**0.5)).half())

    def forward(self, x: Tensor) -> Tensor:
        groups = torch.stack([self.codes & 15, self.codes >> 4], -1).view(*self.scales.shape, 32)
        weight = groups.half().sub_(7.5).mul_(self.scales[..., None]).flatten(1)
        return F.linear(x.half(), weight).float()


class Projection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width, gain=1.5)
        self.bias = nn.Parameter(torch.randn(width) / 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.linear(x) + self.bias)


class GatedProjection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = Linear(width, width)
        self.value = Linear(width, width, gain=1.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x).sigmoid() * self.value(x)


class LowRank(nn.Module):
    """A projection with a low-rank correction."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.base = Linear(width, width, gain=0.7)
        self.down = random_weights(rank, width)
        self.up = random_weights(width, rank, gain=0.7)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + F.linear(F.linear(x.bfloat16(), self.down), self.up)


class MLP(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = Linear(width, hidden)
        self.bias = nn.Parameter(torch.randn(hidden) / 2)
        self.down = Linear(hidden, width, gain=1.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.up(x) + self.bias))


class GatedMLP(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = Linear(width, hidden)
        self.up = Linear(width, hidden)
        self.down = Linear(hidden, width, gain=1.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class TokenShift(nn.Module):
    """Projects a blend of this call's input and the last call's."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.blend = nn.Parameter(torch.rand(width))
        self.linear = Linear(width, width)
        self.last = nn.Buffer(torch.randn(batch, width))

    def forward(self, x: Tensor) -> Tensor:
        blended = x + self.blend * (self.last - x)
        self.last.copy_(x)
        return self.linear(blended)


class ShortConvolution(nn.Module):
    """A gated convolution over this call and the two before it."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.into = Linear(width, 2 * width)
        self.taps = nn.Parameter(torch.randn(3, width) / 2)
        self.out = Linear(width, width, gain=1.5)
        self.recent = nn.Buffer(torch.randn(batch, 2, width))

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.into(x).chunk(2, -1)
        window = torch.cat([self.recent, value[:, None]], 1)
        self.recent.copy_(window[:, 1:])
        return self.out(F.silu(gate) * (self.taps * window).sum(1))


class GRUCell(nn.Module):
    """Its state lasts from call to call."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.from_input = Linear(width, 3 * width, gain=1.5)
        self.from_state = Linear(width, 3 * width)
        self.state = nn.Buffer(torch.rand(batch, width) * 2 - 1)

    def forward(self, x: Tensor) -> Tensor:
        x_reset, x_keep, x_new = self.from_input(x).chunk(3, -1)
        h_reset, h_keep, h_new = self.from_state(self.state).chunk(3, -1)
        reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
        state = keep * self.state + (1 - keep) * (x_new + reset * h_new).tanh()
        self.state.copy_(state)
        return state


class GatedRecurrence(nn.Module):
    """Each channel keeps a running mean from call to call, at a rate that the input sets."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.into = Linear(width, 2 * width)
        self.out = Linear(width, width, gain=1.3)
        self.state = nn.Buffer(torch.randn(batch, width))

    def forward(self, x: Tensor) -> Tensor:
        rate, value = self.into(x).chunk(2, -1)
        self.state.add_(rate.sigmoid() * (value - self.state))
        return self.out(self.state)


class Iteration(nn.Module):
    """Three steps of a recurrence within one call."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width, gain=1.3)

    def forward(self, x: Tensor) -> Tensor:
        h = x
        for _ in range(3):
            h = (self.linear(h) + x).tanh()
        return h


class CrossAttention(nn.Module):
    """Each run of 64 channels is a query, which attends to its own fixed keys and values."""

    def __init__(self, batch: int, width: int, length: int) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.randn(batch, width // 64, length, 64).bfloat16())
        self.values = nn.Buffer(torch.randn(batch, width // 64, length, 64).mul_(length**0.5 / 3).bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        return attend(x.unflatten(1, (-1, 1, 64)), self.keys, self.values).flatten(1)


class Attention(nn.Module):
    """Grouped-query attention over a full cache. Each call's key and value first replace the oldest."""

    def __init__(self, batch: int, width: int, heads: int, kv_heads: int, head_dim: int, length: int) -> None:
        super().__init__()
        self.query = Linear(width, heads * head_dim)
        self.key = Linear(width, kv_heads * head_dim)
        self.value = Linear(width, kv_heads * head_dim, gain=2)
        self.out = Linear(heads * head_dim, width, gain=length**0.5 / 4)
        self.keys = nn.Buffer(torch.randn(batch, kv_heads, length, head_dim).bfloat16())
        self.values = nn.Buffer(torch.randn(batch, kv_heads, length, head_dim).bfloat16())
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        batch, kv_heads, length, head_dim = self.keys.shape
        self.keys[:, :, self.calls % length] = self.key(x).view(batch, kv_heads, head_dim)
        self.values[:, :, self.calls % length] = self.value(x).view(batch, kv_heads, head_dim)
        self.calls += 1
        queries = self.query(x).view(batch, kv_heads, -1, head_dim)
        return self.out(attend(queries, self.keys, self.values).flatten(1))


class LinearAttention(nn.Module):
    """Each head of 64 channels keeps a matrix from call to call, which decays and takes in a key times a value."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.qkv = Linear(width, 3 * width)
        self.decay = nn.Parameter(torch.rand(width // 64, 1, 1) * 0.4 + 0.5)
        self.out = Linear(width, width, gain=0.25)
        self.state = nn.Buffer(torch.randn(batch, width // 64, 64, 64))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(1, (3, -1, 1, 64)).unbind(1)
        self.state.copy_(self.decay * self.state + key.mT @ value)
        return self.out((query @ self.state / 8).flatten(1))


class Experts(nn.Module):
    """A router chooses a few gated MLPs for each row."""

    def __init__(self, width: int, experts: int, expert_hidden: int, top_k: int) -> None:
        super().__init__()
        self.router = random_weights(experts, width)
        self.gate_up = random_weights(experts, 2 * expert_hidden, width)
        self.down = random_weights(experts, width, expert_hidden, gain=0.6)
        self.top_k = top_k

    def forward(self, x: Tensor) -> Tensor:
        chosen, leads = choose(x @ self.router.float().T, self.top_k)
        gate, up = (self.gate_up[chosen] @ x.bfloat16()[:, None, :, None]).float().chunk(2, -2)
        outputs = self.down[chosen] @ (F.silu(gate) * up).bfloat16()
        return (leads[..., None] * outputs[..., 0]).sum(1)


class Memory(nn.Module):
    """Each row reads the few values whose keys match it best."""

    def __init__(self, width: int, slots: int, top_k: int) -> None:
        super().__init__()
        self.keys = random_weights(slots, width)
        self.values = nn.Parameter(torch.randn(slots, width).div_(2).bfloat16())
        self.top_k = top_k

    def forward(self, x: Tensor) -> Tensor:
        chosen, leads = choose(x @ self.keys.float().T, self.top_k)
        return (leads[..., None] * self.values[chosen]).sum(1)


class SparseAttention(nn.Module):
    """Each head of 64 channels chooses a few pages of a fixed cache by their summaries, and attends within each."""

    def __init__(self, batch: int, width: int, pages: int, top_k: int) -> None:
        super().__init__()
        self.query = Linear(width, width)
        self.summaries = nn.Buffer(torch.randn(batch * width // 64, pages, 64) / 8)
        self.keys = nn.Buffer(torch.randn(batch * width // 64, pages, 32, 64).bfloat16())
        self.values = nn.Buffer(torch.randn(batch * width // 64, pages, 32, 64).bfloat16())
        self.out = Linear(width, width)
        self.top_k = top_k

    def forward(self, x: Tensor) -> Tensor:
        queries = self.query(x).view(-1, 1, 64)
        chosen, leads = choose((queries * self.summaries).sum(-1), self.top_k)
        head = torch.arange(len(chosen), device=x.device)[:, None]
        outputs = attend(queries[:, None], self.keys[head, chosen], self.values[head, chosen])
        return self.out((leads[..., None] * outputs[:, :, 0]).sum(1).view_as(x))


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x / x.square().sum(-1, keepdim=True).sqrt()


class Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.linear = Linear(width, classes, gain=0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x).softmax(-1)
