"""Draw images of six classes, in which only the shape tells the class."""

import numpy as np
from PIL import Image, ImageDraw


def _oval(x: float, y: float, width: float, height: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    return np.c_[x + width * np.cos(angles), y + height * np.sin(angles)]


def _bar(x0: float, y0: float, x1: float, y1: float, width: float) -> np.ndarray:
    start, stop = np.array([x0, y0]), np.array([x1, y1])
    side = np.array([y0 - y1, x1 - x0]) * width / np.linalg.norm(stop - start)
    return np.array([start - side, start + side, stop + side, stop - side])


# Polygons within -1..1 (y downwards): those of the body, and those of its details.
SHAPES: dict[str, tuple[list[np.ndarray], list[np.ndarray]]] = {
    "body part": (
        [_oval(0, 0.4, 0.5, 0.5), _bar(-0.3, 0.5, -0.9, 0.0, 0.11)]
        + [_bar(0.7 * x, 0.3, x, abs(x) / 2 - 0.95, 0.1) for x in (-0.5, -0.15, 0.2, 0.55)],
        [_oval(x, abs(x) / 2 - 0.85, 0.07, 0.1) for x in (-0.5, -0.15, 0.2, 0.55)],
    ),
    "building": (
        [np.array([[-0.7, 0.9], [-0.7, -0.3], [0, -0.95], [0.7, -0.3], [0.7, 0.9]])],
        [_bar(x, y, x, y + 0.3, 0.12) for x in (-0.42, 0, 0.42) for y in (-0.15, 0.35)],
    ),
    "face": (
        [_oval(0, 0, 0.72, 0.92)],
        [_oval(x, -0.25, 0.15, 0.12) for x in (-0.3, 0.3)]
        + [_bar(0, -0.05, 0, 0.2, 0.05), _oval(0, 0.5, 0.32, 0.1)],
    ),
    "fruit": (
        [_oval(x, 0.5, 0.4, 0.4) for x in (-0.5, 0.5)],
        [_bar(x, 0.15, 0.1, -0.85, 0.05) for x in (-0.45, 0.45)] + [_oval(0.4, -0.8, 0.35, 0.14)],
    ),
    "insect": (
        [_oval(0, 0.25, 0.28, 0.6), _oval(0, -0.5, 0.2, 0.22)],
        [_bar(s * 0.2, y / 3, s * 0.9, y, 0.04) for s in (-1, 1) for y in (-0.45, 0.2, 0.85)]
        + [_bar(0, -0.6, s * 0.4, -1, 0.03) for s in (-1, 1)],
    ),
    "tool": ([_bar(0, -0.5, 0, 0.95, 0.12)], [_bar(-0.65, -0.65, 0.65, -0.65, 0.22)]),
}


def draw_images(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """One ``(size, size, 3)`` uint8 image per label, each with its own colours and pose."""
    images = np.empty((len(labels), size, size, 3), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[:] = np.asarray(_draw(label, 2 * size, rng).reduce(2))  # for smooth edges
    return images


def _draw(label: str, size: int, rng: np.random.Generator) -> Image.Image:
    ground = rng.uniform(0.2, 0.8, 3)
    pixels = np.clip(ground + _stripes(size, rng)[..., None], 0, 1)
    canvas = Image.fromarray((255 * pixels).astype(np.uint8))
    tilt, scale = rng.uniform(-0.35, 0.35), rng.uniform(0.3, 0.42)
    pose = scale * np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
    centre = rng.uniform(0.42, 0.58, 2)
    # Body and details differ from each other and from the ground, whatever the colours.
    body = (ground + rng.uniform(0.3, 0.7, 3)) % 1
    detail = np.full(3, float(body.mean() < 0.5))
    pen = ImageDraw.Draw(canvas)
    for polygons, colour in zip(SHAPES[label], [body, detail], strict=True):
        fill = tuple((255 * colour).astype(int).tolist())
        for polygon in polygons:
            pen.polygon((size * (polygon @ pose + centre)).ravel().tolist(), fill=fill)
    return canvas


def _stripes(size: int, rng: np.random.Generator) -> np.ndarray:
    """A grating of random contrast and direction, which hides the shape's own edge energy."""
    angle, cycles, contrast = rng.uniform([0, 3, 0], [np.pi, 6, 0.15])
    axis = np.linspace(0, 2 * np.pi * cycles, size)
    phase = axis * np.cos(angle) + axis[:, None] * np.sin(angle)
    return contrast * np.sin(phase.astype(np.float32))
