import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.plain_set_network import PlainSetNetwork
from skecog.nn import MIXINGS, POOLINGS, ChannelMLP, ChannelTCN, SetNetwork, seeded
from skecog.nn._set import Dropout


def everyone(n, n_channels):
    return torch.ones(n, n_channels, dtype=bool), torch.zeros(n, n_channels, dtype=int)


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def test_outputs_gradients_and_attention_equal_plain_torch():
    ours = SetNetwork(ChannelTCN(1, 30, 84, 0.3), 84, 6).double().eval()
    plain = PlainSetNetwork(30, 6).copy_weights(ours).eval()
    x = torch.randn(3, 5, 30, dtype=torch.float64)
    seen = []
    plain.norm.register_forward_hook(lambda module, inputs, output: seen.append(output))
    outputs = ours(x[:, :, None], *everyone(3, 5)), plain(x)
    assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        assert_close(own.grad.flatten(), other.grad.flatten())
    assert_close(ours.attention(x[:, :, None], *everyone(3, 5)), plain.attention(*seen * 3)[1])


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("mixing", MIXINGS)
@given(present=st.lists(st.booleans(), min_size=2, max_size=7).filter(any))
def test_absent_channels_anywhere_change_nothing(mixing, pooling, present):
    network = SetNetwork(ChannelMLP(4, 8, 0.1), 8, 3, mixing, pooling).eval()
    x, mask = torch.randn(2, len(present), 4), torch.tensor([present, [True] * len(present)])
    padded = network(x.where(mask[..., None], torch.nan), mask, mask.long())
    assert_close(padded[:1], network(x[:1, mask[0]], *everyone(1, sum(present))))


@pytest.mark.parametrize("mixing", MIXINGS)
def test_only_the_lstm_depends_on_order(mixing):
    network = SetNetwork(ChannelMLP(4, 8, 0.1), 8, 3, mixing).double().eval()
    x = torch.randn(2, 6, 4, dtype=torch.float64)
    same = torch.allclose(network(x, *everyone(2, 6)), network(x.flip(1), *everyone(2, 6)))
    assert same == (mixing != "bilstm")


def test_the_merged_activation_has_the_gradients_of_its_three_steps():
    layer = ChannelTCN(1, 20, 8, 0.3).blocks[0][0].double()
    x = torch.randn(3, 16, 1, 20, dtype=torch.float64, requires_grad=True)
    torch.nn.init.normal_(layer.bias)
    results = []
    for run in layer, lambda x: Dropout(0.3)(torch.nn.GroupNorm.forward(layer, x).relu()):
        with seeded(1):
            out = run(x)
        results.append(
            [out, *torch.autograd.grad((out * x.detach()).sum(), [x, *layer.parameters()])]
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(layout):
    x = torch.ones(101, 15, 1, 99).contiguous(memory_format=layout)
    first, second = Dropout(0.3)(x), Dropout(0.3)(x)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.006)
    for a, b in (first, second), (first[:, 1:], first[:, :-1]), (first[..., 1:], first[..., :-1]):
        assert ((a == 0) & (b == 0)).float().mean() == pytest.approx(0.09, abs=0.004)
    assert (x == 1).all()
    assert Dropout(0.3).eval()(x) is x
