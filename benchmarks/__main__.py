"""Print the speed table: ``python -m benchmarks [--quick] [--only TEXT] [area ...]``."""

import argparse
import importlib
import pkgutil
import sys

import pandas as pd

from . import speed
from .harness import measure

LINE = "{what:34} {data:52} {ms:10.1f} ms {peak MB:6.0f} MB"
PEER = "  {ratio:5.1f}x {peer:28} diff {difference:8.1e}  {verdict}"


def main() -> int:
    areas = [module.name for module in pkgutil.iter_modules(speed.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=areas, help=f"any of {', '.join(areas)}")
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases")
    parser.add_argument("--only", default="", help="rows whose name and data contain this text")
    parser.add_argument("--csv", help="also write the rows to this file")
    args = parser.parse_args()

    rows = []
    for area in args.areas:
        for case in importlib.import_module(f"{speed.__name__}.{area}").cases(args.quick):
            if args.only in f"{case.name} {case.data}":
                row = measure(case, budget=0.3 if args.quick else 0.7)
                print((LINE + PEER if case.peers else LINE).format(**row), flush=True)
                rows.append(row)
    if args.csv:
        pd.DataFrame(rows).to_csv(args.csv, index=False, float_format="%.3g")
    return any(row.get("verdict") == "DISAGREES" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
