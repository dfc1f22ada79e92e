import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain_gan import PlainLoop
from skecog.nn.imaging import Discriminator, Objective, ReconstructionNet, ThesisGenerator


def squared(images):
    return images.square().flatten(1)


def test_a_step_in_the_mixed_precision_of_a_gpu_has_nearly_the_same_gradients(monkeypatch):
    torch.manual_seed(0)
    batch = torch.randn(16, 4, 12), {"images": torch.rand(16, 3, 16, 16)}
    generator = ThesisGenerator((4, 12), (16, 16, 3), width=4)
    discriminator = Discriminator((16, 16, 3), 4, generator.new_encoder(), generator.n_hidden)
    objective = Objective(1, adversarial=1, penalty=0.3, new_discriminator=lambda: discriminator)
    net, gradients = ReconstructionNet(generator, objective, lr=0.0).initialize(), []
    for mixed in (False, True):
        monkeypatch.setattr(net, "autocast", lambda on=mixed: torch.autocast("cpu", enabled=on))
        net.train_step(batch)
        gradients.append([player.last.weight.grad for player in (generator, discriminator)])
    for exact, rounded in zip(*gradients, strict=True):
        assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("loss", ["l1", "l1-vgg-gan", "cgan"])
def test_a_step_has_the_gradients_of_a_plain_loop_with_double_backward(loss):
    torch.manual_seed(0)
    signals, shown = torch.randn(5, 4, 12).double(), torch.rand(5, 3, 16, 16).double()
    generator = ThesisGenerator((4, 12), (16, 16, 3), width=2).double()
    encoder = generator.new_encoder() if loss == "cgan" else None
    discriminator = Discriminator((16, 16, 3), 2, encoder, generator.n_hidden).double()
    game = {"penalty": 30.0, "new_discriminator": lambda: discriminator}
    objective = {
        "l1": Objective(l1=1),
        "l1-vgg-gan": Objective(0.5, 0.3, 2.0, perceive=squared, **game),
        "cgan": Objective(adversarial=1, **game),
    }[loss]
    players = [generator] if loss == "l1" else [generator, discriminator]
    plain = PlainLoop(players, objective, objective.perceive)
    plain.step(signals, shown)

    calls = []
    for part in filter(None, [generator, encoder]):
        part.register_forward_hook(lambda module, *_: calls.append(module))
    net = ReconstructionNet(generator, objective, lr=0.0).initialize()
    net.train_step((signals, {"images": shown, "features": squared(shown)}))
    assert len(calls) == len(set(calls))
    for ours, theirs in zip(players, plain.players, strict=True):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            torch.testing.assert_close(a.grad, b.grad, rtol=1e-7, atol=1e-12)


@given(st.integers(1, 150), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(1, 2))
def test_any_size_of_image_and_batch_works(height, width, colours, n):
    shape = (height, width, colours)
    images = ThesisGenerator((2, 1), shape, width=1)(torch.randn(n, 2, 1))
    assert images.shape == (n, colours, height, width)
    assert 0 <= images.min() <= images.max() <= 1
    assert Discriminator(shape, width=1)(images).shape == (n,)


def test_the_full_size_networks_follow_the_thesis_tables():
    with torch.device("meta"):
        generator = ThesisGenerator((128, 300), (64, 64, 3))
        discriminator = Discriminator((64, 64, 3), 64, generator.new_encoder())
    assert [block[2].out_channels for block in generator.encoder.blocks] == [256] * 6
    assert generator.decoder.first.weight.shape == (4 * 4 * 1024, 256)
    assert [b.conv2.out_channels for b in generator.decoder.blocks] == [512, 256, 128, 64, 64]
    assert [b.conv2.out_channels for b in discriminator.blocks] == [64, 128, 256, 512, 1024]
    assert discriminator.projection[1].out_features == 4 * 4 * 1024
