"""Where a network runs, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def pick_device(device: str, *, fall_back: bool = False) -> torch.device:
    """Resolve ``"auto"``. With `fall_back`, a GPU that is not there gives the CPU."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f'device={device!r} is unknown. Pass "auto", "cpu" or "cuda".') from error
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        if fall_back:
            return torch.device("cpu")
        raise ValueError(f'device={device!r}, but torch finds no such GPU. Pass device="auto".')
    return chosen


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch within the block, and then put its generators back as they were."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()), device_type="cuda"):
        torch.manual_seed(seed)
        yield
