"""The command line and the figures that the textbook examples share."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="run at a small size")
    parser.add_argument("--out", type=Path, help="save the picture in this folder, not show it")
    return parser.parse_args()


def panels(count):
    """A row of Axes."""
    return plt.subplots(1, count, figsize=(4.2 * count, 3.4), layout="constrained")[1]


def finish(args, name):
    """Show the picture, or save it."""
    if args.out is None:
        plt.show()
    else:
        args.out.mkdir(parents=True, exist_ok=True)
        plt.savefig(args.out / f"{name}.png", dpi=90)
