"""Bring the logs of Presentation, E-Prime and PsychoPy into the form of one table."""

import csv
import io
import re

_PSYCHOPY_LINE = re.compile(r"(\d+\.\d+) *\t *([A-Z]+) *\t(.*)")
_EPRIME_FRAME = re.compile(
    r"Level: (\d+)\s+\*\*\* LogFrame Start \*\*\*(.*?)\*\*\* LogFrame End \*\*\*", re.DOTALL
)


def is_presentation(columns: object) -> bool:
    """Whether these are the columns, in any letter case, of a log of Presentation's."""
    return bool(re.search(r"event[ _]type.*\bttime\b", str(columns), re.IGNORECASE | re.DOTALL))


def table_lines(text: str) -> list[str]:
    """The lines of `text` that hold its table, after any title."""
    lines = re.split(r"\r\n|\r|\n", text)
    if lines[0].strip() == "*** Header Start ***":
        return _as_lines(_eprime_trials("\n".join(lines)))
    if _PSYCHOPY_LINE.fullmatch(lines[0]):
        # A message may go on over further lines, which do not match.
        entries = filter(None, map(_PSYCHOPY_LINE.fullmatch, lines))
        names = ("onset", "level", "message")
        return _as_lines([dict(zip(names, entry.groups(), strict=True)) for entry in entries])
    header = next((n for n, line in enumerate(lines[:10]) if is_presentation(line.split("\t"))), -1)
    if header >= 0:  # further tables follow, each under an empty line and a header of its own
        ends = (
            n
            for n in range(header + 2, len(lines))
            if not lines[n - 1].strip() and re.fullmatch(r"\D*\w\D*", lines[n])
        )
        return [line.rstrip("\t") for line in lines[: next(ends, None)]]
    # PsychoPy may list the session's settings under the trials.
    return lines[: lines.index("extraInfo")] if "extraInfo" in lines else lines


def _eprime_trials(text: str) -> list[dict[str, str]]:
    """The innermost frames, each with the values of the blocks around it, which end after it."""
    frames = [
        (int(level), dict(re.findall(r"^\s*([^:\n]+):[ \t]*(.*)$", body, re.MULTILINE)))
        for level, body in _EPRIME_FRAME.findall(text)
    ]
    trials = []
    around: dict[int, dict[str, str]] = {}
    for number, (level, values) in reversed(list(enumerate(frames))):
        around = {outer: block for outer, block in around.items() if outer < level}
        around[level] = values
        if number == 0 or frames[number - 1][0] <= level:
            trials.append({key: cell for block in around.values() for key, cell in block.items()})
    return trials[::-1]


def _as_lines(rows: list[dict[str, str]]) -> list[str]:
    text = io.StringIO()
    names = list({name: None for row in rows for name in row})
    writer = csv.DictWriter(text, names, delimiter="\t", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().split("\n")
