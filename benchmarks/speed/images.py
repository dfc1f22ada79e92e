"""Finding and loading images, beside Pillow and torchvision, which round to 8 bits."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from natsort import natsorted, ns
from PIL import Image
from torchvision.io import decode_image
from torchvision.transforms.v2.functional import resize

from skecog.images import list_images, load_images, match_images

from ..harness import Case
from .metrics import pictures


def with_pillow(images, side: int) -> np.ndarray:
    opened = (Image.open(i) if isinstance(i, Path) else Image.fromarray(i) for i in images)
    resized = [
        np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in opened
    ]
    return np.stack(resized) / np.float32(255)


def with_torchvision(images, side: int) -> np.ndarray:
    if isinstance(images, list):
        resized = torch.stack([resize(decode_image(path), [side, side]) for path in images])
    else:
        resized = resize(torch.from_numpy(images).permute(0, 3, 1, 2), [side, side])
    return (resized / 255).permute(0, 2, 3, 1).numpy()


def loading(images, side: int, data: str) -> Case:
    peers = {"Pillow": with_pillow, "torchvision": with_torchvision}
    peers = {name: partial(peer, images, side) for name, peer in peers.items()}
    ours = partial(load_images, images, side)
    return Case("load_images", f"{len(images)} {data} to {side}", ours, peers, tolerance=0.01)


def differs(ours, theirs) -> float:
    return float(list(ours) != list(theirs))


def cases(quick: bool) -> Iterator[Case]:
    n = 20 if quick else 200
    images = pictures(n, 128, "uint8")[0]
    yield loading(images, 32, "arrays of 128 x 128")
    for suffix, size, side in [("jpg", (640, 480), 224), ("png", (128, 128), 64)]:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{i}.{suffix}") for i in range(n)]
            for path, image in zip(paths, images, strict=True):
                Image.fromarray(image).resize(size).save(path)
            yield loading(paths, side, f".{suffix} files of {size[0]} x {size[1]}")

    with tempfile.TemporaryDirectory() as name:
        folder, names = Path(name), [f"img{i}" for i in range(50 * n)]
        for stem in names:
            (folder / f"{stem}.png").touch()
        data = f"{len(names)} files"
        peer = {
            "glob, natsort": lambda: natsorted(folder.glob("*.png"), alg=ns.PATH | ns.IGNORECASE)
        }
        yield Case("list_images", data, lambda: list_images(folder)[0], peer, differs)
        yield Case("match_images", f"{data} x 5 trials", partial(match_images, names * 5, folder))
