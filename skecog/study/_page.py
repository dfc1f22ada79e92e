"""One self-contained HTML page of text, tables and figures."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from .. import __version__
from .._atomic import atomic_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DPI, _CSS_DPI = 150, 96


@dataclass
class Section:
    """A part of a page. All strings are shown as text, never as markup.

    Parameters
    ----------
    title : str
        The heading.
    text : str, optional
        Paragraphs, parted by blank lines.
    figures : sequence of matplotlib.figure.Figure, optional
        They flow side by side as far as the screen allows, so small ones suit phones best.
    table : DataFrame or mapping, optional
        A DataFrame is shown with its index, unless that is a plain count. A mapping is shown as
        names and values.

    Examples
    --------
    >>> Section("Scores", table={"accuracy": 0.62}).title
    'Scores'
    """

    title: str
    text: str = ""
    figures: Sequence[Any] = ()
    table: pd.DataFrame | Mapping[str, Any] | None = None

    @staticmethod
    def axes(n: int) -> list["Axes"]:
        """Make axes for a section, each in a small figure of its own.

        Parameters
        ----------
        n : int
            How many.

        Returns
        -------
        list of matplotlib.axes.Axes
            Draw on them, then pass each one's ``figure`` in `figures`.
        """
        from matplotlib.figure import Figure

        return [Figure((4.8, 3.6), layout="constrained").add_subplot() for _ in range(n)]


def write_page(
    path: str | os.PathLike[str],
    title: str,
    sections: Sequence[Section],
    *,
    simulated: bool = False,
) -> None:
    """Write sections as one HTML file that needs no other file, script or network.

    Parameters
    ----------
    path : path
        The file. It is replaced only once the new one is whole.
    title : str
        The page's heading.
    sections : sequence of Section
        Such as those of `EncodingResult.sections`, and your own. Their figures are closed.
    simulated : bool, default=False
        Say at the top that the data are simulated.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "page.html")
    ...     write_page(path, "Decoding", [Section("Scores", "a < b")])
    ...     "a &lt; b" in path.read_text()
    True
    """
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("page.html").render(
        title=title,
        simulated=simulated,
        version=__version__,
        sections=[
            {
                "title": section.title,
                "paragraphs": [part for part in section.text.split("\n\n") if part.strip()],
                "figures": [_embed(figure) for figure in section.figures],
                **_cells(section.table),
            }
            for section in sections
        ],
    )
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _embed(figure: "Figure") -> dict[str, Any]:
    import matplotlib.pyplot as plt  # the study itself runs without matplotlib

    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, facecolor="white")
    plt.close(figure)
    width, height = (figure.get_size_inches() * _CSS_DPI).round().astype(int)
    titles = [figure.get_suptitle(), *(ax.get_title() for ax in figure.axes)]
    return {
        "data": base64.b64encode(buffer.getvalue()).decode(),
        "width": width,
        "height": height,
        "alt": "; ".join(filter(None, titles)),
    }


def _cells(table: pd.DataFrame | Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(table, pd.DataFrame):
        return {"header": [], "rows": [[name, _text(v)] for name, v in (table or {}).items()]}
    header, shown = list(table.columns), table
    if not isinstance(table.index, pd.RangeIndex):
        header = [name or "" for name in table.index.names] + header
        shown = table.reset_index(allow_duplicates=True)
    return {"header": header, "rows": [list(map(_text, row)) for row in shown.itertuples(False)]}


def _text(value: Any) -> str:
    if pd.api.types.is_float(value):
        return "" if pd.isna(value) else f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"
    return str(value)
