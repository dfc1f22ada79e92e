"""A classifier of sets of channels: each is embedded, they interact, and they are pooled."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

N_HEADS = 4
POOLINGS = ("mean", "max", "attention")

# Adam moves every weight at one pace, and a gain has to travel far enough to change its sign.
_ELECTRODE_PACE = 10


class Dropout(nn.Module):
    """Dropout with a probability rounded to 1/256.

    torch's draws a random number for each value, which takes longer than a convolution. This
    one draws 64 bits for eight values.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.dropped = min(round(256 * probability), 255)

    @property
    def gain(self) -> float:
        """The factor on the values that are kept."""
        return 256 / (256 - self.dropped) if self.training else 1

    def kept(self, x: torch.Tensor) -> torch.Tensor:
        """Random zeros and ones, of the type and layout of `x`."""
        mask = torch.empty_like(x)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()]
        draws.clamp_(self.dropped - 1, self.dropped).sub_(self.dropped - 1)
        return mask.copy_(draws.as_strided(x.shape, mask.stride()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x if self.gain == 1 else x * self.kept(x).mul_(self.gain)


class SelfAttention(nn.Module):
    """Multi-head attention over the present channels: ``softmax(Q K' / sqrt(d)) V``."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, x: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        query, key, value = self._heads(x)
        mask = present[:, None, None]
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return self.merge(mixed.transpose(1, 2).flatten(2))

    def weights(self, x: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """The ``(trial, channel, attended channel)`` weights, averaged over heads."""
        query, key, _ = self._heads(x)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        return scores.masked_fill(~present[:, None, None], -torch.inf).softmax(-1).mean(1)

    def _heads(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.project(x).unflatten(-1, (3, N_HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()


class FeedForward(nn.Module):
    """Two layers applied to each channel alone, with as many weights as `SelfAttention`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


class BiLSTM(nn.Module):
    """An LSTM in both directions along the present channels, in the order given."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = 4 * width // 7  # gives the thesis's number of parameters
        self.lstm = nn.LSTM(width, hidden, batch_first=True, bidirectional=True)
        self.merge = nn.Linear(2 * hidden, width)

    def forward(self, x: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        order = torch.argsort(~present, dim=1, stable=True)[..., None]
        lengths = present.sum(1).cpu()
        packed = pack_padded_sequence(x.take_along_dim(order, 1), lengths, True, False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], True, total_length=x.shape[1])
        return self.merge(states).take_along_dim(order.argsort(1), 1)


# Each maps (trial, channel, width) to the same shape.
MIXINGS = {"attention": SelfAttention, "ffn": FeedForward, "bilstm": BiLSTM}


class ChannelMLP(nn.Sequential):
    """Turn each channel's features into one vector, with weights that all channels share.

    Parameters
    ----------
    n_features : int
        Values per channel.
    width : int
        The length of each channel's vector.
    dropout : float
        The probability of dropping an input or a hidden unit.

    Examples
    --------
    >>> ChannelMLP(20, width=8, dropout=0.1)(torch.randn(3, 20)).shape
    torch.Size([3, 8])
    """

    def __init__(self, n_features: int, width: int, dropout: float) -> None:
        super().__init__(
            # Dropping inputs is like adding noise, which a lone count cannot afford.
            Dropout(dropout if n_features >= 8 else 0),
            nn.Linear(n_features, 2 * width),
            nn.ReLU(),
            Dropout(dropout),
            nn.Linear(2 * width, width),
        )


class SetNetwork(nn.Module):
    """Embed each channel, let the channels interact, pool them, and classify.

    Parameters
    ----------
    front_end : ChannelTCN or ChannelMLP
        Maps each channel to a vector of length `width`.
    width : int
        A multiple of 4, the number of attention heads.
    n_classes : int
        The number of outputs.
    channel_mixing : {"attention", "ffn", "bilstm"}, default="attention"
        How channels interact.
    pooling : {"mean", "max", "attention"}, default="mean"
        How they become one vector.
    n_electrodes : int, default=0
        Electrodes 1 to `n_electrodes` each learn a gain and an offset for their vector. Any
        other number uses the shared weights alone.

    Examples
    --------
    >>> network = SetNetwork(ChannelMLP(20, 8, 0.1), width=8, n_classes=3)
    >>> present, electrode = torch.ones(2, 5, dtype=bool), torch.zeros(2, 5, dtype=int)
    >>> network(torch.randn(2, 5, 20), present, electrode).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        front_end: nn.Module,
        width: int,
        n_classes: int,
        channel_mixing: str = "attention",
        pooling: str = "mean",
        n_electrodes: int = 0,
    ) -> None:
        super().__init__()
        self.front_end, self.pooling, self.n_electrodes = front_end, pooling, n_electrodes
        self.activations: int = getattr(front_end, "activations", width)  # values per channel
        if n_electrodes:
            zeros = torch.zeros(n_electrodes + 1, 2 * width)
            self.electrodes = nn.Embedding.from_pretrained(zeros, freeze=False, padding_idx=0)
        self.norm = nn.LayerNorm(width)
        self.mixing = MIXINGS[channel_mixing](width)
        self.before_pooling = nn.Linear(width, width)
        if pooling == "attention":
            self.relevance = nn.Linear(width, 1, bias=False)
        self.classify = nn.Linear(width, n_classes)

    def forward(
        self, x: torch.Tensor, present: torch.Tensor, electrode: torch.Tensor
    ) -> torch.Tensor:
        """Logits from ``(trial, channel, ...)`` inputs, and each channel's presence and number."""
        tokens, mask = self._embed(x, present, electrode)
        tokens = tokens + self.mixing(self.norm(tokens), mask)
        return self.classify(self._pool(tokens, mask[..., None]))

    def attention(
        self, x: torch.Tensor, present: torch.Tensor, electrode: torch.Tensor
    ) -> torch.Tensor:
        """The ``(trial, channel, attended channel)`` weights, which are 0 for absent channels."""
        tokens, mask = self._embed(x, present, electrode)
        weights = self.mixing.weights(self.norm(tokens), mask)  # type: ignore[operator]
        return weights * present[..., None]

    def _embed(
        self, x: torch.Tensor, present: torch.Tensor, electrode: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        places = present.flatten().nonzero()[:, 0]  # once, since a GPU has to be waited for
        vectors = self.front_end(x.flatten(0, 1).index_select(0, places))
        if self.n_electrodes:
            known = electrode.where(electrode <= self.n_electrodes, 0)
            gain, offset = self.electrodes(known.take(places)).chunk(2, dim=-1)
            vectors = vectors * (1 + _ELECTRODE_PACE * gain) + offset
        tokens = vectors.new_zeros(present.numel(), vectors.shape[-1])
        tokens = tokens.index_copy_(0, places, vectors).unflatten(0, present.shape)
        # A trial that dropout left no channel keeps one token, so that no softmax is over nothing.
        mask = present.clone()
        mask[:, 0] |= ~present.any(1)
        return tokens, mask

    def _pool(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden = self.before_pooling(tokens)
        if self.pooling == "attention":
            weights = self.relevance(hidden.tanh()).masked_fill(~mask, -torch.inf).softmax(1)
            return (weights * tokens).sum(1)
        hidden = hidden.relu() * mask
        return hidden.amax(1) if self.pooling == "max" else hidden.sum(1) / mask.sum(1)
