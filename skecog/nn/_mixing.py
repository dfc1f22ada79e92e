"""Ways to let channels interact. Each maps ``(trial, channel, width)`` to the same shape."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

N_HEADS = 4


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


MIXINGS = {"attention": SelfAttention, "ffn": FeedForward, "bilstm": BiLSTM}
