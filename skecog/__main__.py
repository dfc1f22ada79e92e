"""The command line: ``python -m skecog demo``."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

_FEWEST_IMAGES = 60  # so that every class reaches the validation and test sets


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, or else in ``sys.argv``."""
    parser = argparse.ArgumentParser(prog="python -m skecog")
    summary = "Simulate two subjects, analyse them, and write an HTML report."
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument("--output", type=Path, default=Path("skecog-demo.html"), help="the report")
    demo.add_argument("--images", type=int, default=300, help="how many to show (default: 300)")
    options = parser.parse_args(arguments)
    if options.images < _FEWEST_IMAGES:
        demo.error(f"--images {options.images} is too few: it needs {_FEWEST_IMAGES} or more")
    if options.output.is_dir() or not options.output.parent.is_dir():
        demo.error(f"--output {options.output} must be a file in a folder that exists")

    from ._demo import run_demo  # only now, since it loads torch

    try:
        run_demo(options.output, options.images)
    except OSError as error:  # such as weights that cannot be downloaded
        sys.exit(f"skecog: {error}")


if __name__ == "__main__":
    main()
