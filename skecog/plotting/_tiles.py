"""Draw a grid of equal images on one axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage


def draw_tiles(ax: Axes, rows: Sequence[np.ndarray]) -> AxesImage:
    """Draw rows of images (n, H, W, 1 or 3) in 0..1, each in a cell one unit wide and high."""
    height, width = rows[0].shape[1:3]
    n_columns, gap = max(map(len, rows)), max(height // 40, 1)
    grid = np.ones((len(rows), height + 2 * gap, n_columns, width + 2 * gap, 3))
    for i, row in enumerate(rows):
        grid[i, gap:-gap, : len(row), gap:-gap] = row.swapaxes(0, 1).clip(0, 1)
    image = ax.imshow(
        grid.reshape(len(rows) * grid.shape[1], -1, 3),
        extent=(0, n_columns, len(rows), 0),
        aspect=grid.shape[1] / grid.shape[3],
    )
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.tick_params(length=0)
    return image
