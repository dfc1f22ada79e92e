"""A layer's channels and places are found whatever their order, and whatever their lengths."""

import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from skecog import CNNFeatures


class Arranged(nn.Module):
    """A patch embedding whose map is returned in one of the arrangements that networks use."""

    def __init__(self, n_channels, arrangement, size=None):
        super().__init__()
        self.embed = nn.Conv2d(3, n_channels, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, n_channels))
        self.out, self.arrangement, self.size = nn.Identity(), arrangement, size

    def forward(self, x):
        assert self.size in (None, x.shape[2:])
        maps = self.embed(x)
        patches, token = maps.flatten(2).mT, self.token.expand(len(x), -1, -1)
        arranged = {
            "channels first": maps,
            "channels last": maps.permute(0, 2, 3, 1),
            "tokens": patches,
            "tokens last": patches.mT,
            "class token first": torch.cat([token, patches], 1),
            "class token last": torch.cat([patches, token, token], 1),
            "sequence first": torch.cat([token, patches], 1).transpose(0, 1),
        }
        return self.out(arranged[self.arrangement])


def extract(model, layer, size, pool_size):
    images = np.random.default_rng(0).random((3, *size, 3), np.float32)
    features = CNNFeatures(
        model,
        layer,
        image_size=size,
        pool_size=pool_size,
        normalize=None,
        cache=False,
        batch_size=2,
    )
    return features.fit_transform(images), torch.tensor(images).permute(0, 3, 1, 2)


@pytest.mark.parametrize("fixed_size", [False, True])
@pytest.mark.parametrize(
    "arrangement",
    [
        "channels first",
        "channels last",
        "tokens",
        "tokens last",
        "class token first",
        "class token last",
        "sequence first",
    ],
)
@settings(max_examples=10)
@given(st.integers(8, 23), st.integers(8, 23), st.sampled_from(["rows", "columns", "tokens", "2"]))
def test_any_arrangement_gives_the_same_features(arrangement, fixed_size, height, width, like):
    rows, columns = height // 4, width // 4
    n_channels = {"rows": rows, "columns": columns, "tokens": rows * columns, "2": 2}[like]
    torch.manual_seed(0)
    model = Arranged(n_channels, arrangement, (height, width) if fixed_size else None)
    ours, pixels = extract(model, "out", (height, width), 2)
    expected = F.adaptive_avg_pool2d(model.embed(pixels), 2).flatten(1).detach()
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(64, 64), (50, 70)])  # at 64, the first stage is 16 x 16 x 16
def test_swin_and_vit_equal_timms_own_maps(size):
    torch.manual_seed(0)
    swin = timm.models.SwinTransformer(
        size, embed_dim=16, depths=(2, 2), num_heads=(1, 2), window_size=4
    )
    vit = timm.models.VisionTransformer(size, 16, embed_dim=19, depth=2, num_heads=1, reg_tokens=2)
    for model in swin.eval(), vit.eval():
        ours, pixels = extract(model, "all", size, 3)
        maps = model.forward_intermediates(pixels, intermediates_only=True)
        expected = torch.cat([F.adaptive_avg_pool2d(m, 3).flatten(1) for m in maps], 1)
        np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)


def test_torchs_own_transformer_with_the_sequence_first():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoderLayer(10, 2, 10)
    model = nn.Sequential(Arranged(10, "sequence first", (12, 12)), encoder).eval()
    ours, pixels = extract(model, "1", (12, 12), 3)
    np.testing.assert_allclose(
        ours, model(pixels)[1:].permute(1, 2, 0).flatten(1).detach(), atol=1e-5
    )


def test_axes_that_cannot_be_recognised_are_an_error():
    class Gram(nn.Module):
        def forward(self, x):
            return x.flatten(2) @ x.flatten(2).mT

    with pytest.raises(ValueError, match="pool_size=None"):
        extract(Gram(), "output", (8, 8), 1)
    assert extract(Gram(), "output", (8, 8), None)[0].shape == (3, 9)
