"""How figures, reports and the record of preprocessing write bands, times and users' names."""

from collections.abc import Mapping, Sequence


def plain(text: object) -> str:
    """A name from the user's data, which matplotlib must not read as a formula."""
    return str(text).replace("$", r"\$")


def band_label(band: str, bands: Mapping[str, Sequence[float]]) -> str:
    """A band's name with its edges, such as ``gamma (30-70 Hz)``."""
    if band not in bands or band.endswith(" Hz"):
        return band
    return f"{band} ({'-'.join(dict.fromkeys(f'{edge:.4g}' for edge in bands[band]))} Hz)"


def milliseconds(seconds: float) -> str:
    """A time in whole milliseconds."""
    return str(round(1000 * seconds))


def interval_label(start: float, stop: float) -> str:
    """An interval in seconds, such as ``1 to 100 ms``."""
    return f"{milliseconds(start)} to {milliseconds(stop)} ms"
