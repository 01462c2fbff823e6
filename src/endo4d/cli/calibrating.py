"""The flags of `endo4d calibrate`."""

import argparse
from collections.abc import Callable
from pathlib import Path


def calibrate_flags(command: argparse.ArgumentParser, frame_range: Callable[[str], object]) -> None:
    """Each is the keyword of `endo4d.calibrate`."""
    add = command.add_argument
    add("source", metavar="VIDEO", help="a recording of the board, with one eye or two, in any form that `fit` reads")
    about = "such as chessboard:9x6, counting inner corners, or charuco:11x8, counting squares"
    add("--board", metavar="KIND:COLUMNSxROWS", required=True, help=about)
    add("--out", type=Path, metavar="FILE", required=True, help="a new .yaml, .json or .xml file, for --calibration")
    add("--square", type=float, metavar="MM", help="a square's side, as measured, which makes stereo lengths mm")
    about = "default: opencv, with radial and tangential distortion; fisheye is for very wide lenses"
    add("--model", type=str.lower, choices=["opencv", "fisheye"], help=about)
    about = "how two eyes share an image (default: as the board shows)"
    add("--stereo", type=str.lower, choices=["none", "side-by-side", "top-bottom", "interleaved"], help=about)
    add("--frames", type=frame_range, metavar="A:B", help="only these positions in the source, from 0, without B")
