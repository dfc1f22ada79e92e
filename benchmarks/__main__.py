"""Print the speed table: ``python -m benchmarks [--quick] [--only TEXT] [area ...]``."""

import argparse
import importlib
import pkgutil
import sys
from collections import Counter

import pandas as pd

from . import harness, speed

LINE = "{what:34} {data:52} {ms:10.2f} ms {peak MB:7.1f} MB"
PEER = "  {ratio:5.1f}x {peer:28} diff {difference:8.1e}  {verdict}"


def main() -> int:
    areas = [module.name for module in pkgutil.iter_modules(speed.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", default=areas, help=f"any of {', '.join(areas)}")
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases")
    parser.add_argument("--only", default="", help="rows whose name and data contain this text")
    parser.add_argument("--device", help="time the device paths and their peers there, as on cuda")
    parser.add_argument("--csv", help="also write the rows to this file")
    args = parser.parse_args()
    harness.DEVICE = args.device

    rows = []
    for area in args.areas:
        module = importlib.import_module(f"{speed.__name__}.{area}")
        if args.device and not getattr(module, "ON_DEVICE", False):
            continue
        for case in module.cases(args.quick):
            if args.only in f"{case.name} {case.data}":
                row = harness.measure(case, budget=0.3 if args.quick else 0.7)
                print((LINE + PEER if case.peers else LINE).format(**row), flush=True)
                rows.append({"area": area} | row)
    if args.csv:
        pd.DataFrame(rows).to_csv(args.csv, index=False, float_format="%.3g")
    verdicts = Counter(row.get("verdict", "without a peer") for row in rows)
    print(f"{len(rows)} rows:", ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items()))
    return "DISAGREES" in verdicts


if __name__ == "__main__":
    sys.exit(main())
