"""The commands that take a file of points."""

from argparse import Namespace
from pathlib import Path

from endo4d.cli import show
from endo4d.errors import Endo4dError
from endo4d.export.sheets import about_path, write_measurement, write_tracks
from endo4d.files import refuse_existing
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import KnownLength, measure_followed
from endo4d.measurement.tracking import TrackedPoints
from endo4d.runs.run import Run


def track(args: Namespace) -> None:
    _check_out(args)
    _check_free(args, about_path(args.out))
    tracks = TrackedPoints(Run(args.run), Points.read(args.points)).tracks()
    for message in tracks.warnings:
        show.warn(message)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_tracks(tracks, args.out)
    count = f"{len(tracks.names)} points over {len(tracks.frames)} frames"
    print(f"Wrote {count} to {args.out}; X, Y, Z are {show.UNITS[tracks.unit]}")


def measure(args: Namespace) -> None:
    from endo4d.export.plot import write_plot  # only this command waits for Matplotlib

    _check_out(args)
    _check_free(args, plot := args.out.with_suffix(".png"))
    known = _known_length(*args.known_length) if args.known_length else None
    found = measure_followed(TrackedPoints(Run(args.run), Points.read(args.points)), args.what, args.reference, known)
    for message in found.warnings:
        show.warn(message)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    write_measurement(found, args.out)
    write_plot(found, plot)
    show.measured(found)
    print(f"Wrote {args.out} and {plot}")


def _known_length(first: str, second: str, length: str) -> KnownLength:
    try:
        return first, second, float(length.lower().removesuffix("mm").replace(",", "."))
    except ValueError:
        raise Endo4dError("--known-length", f"{length!r} is not a number", "give POINT POINT MM") from None


def _check_out(args: Namespace) -> None:
    if args.out.is_dir() or args.out.suffix.lower() not in (".csv", ".txt", ""):
        raise Endo4dError(args.out, "is not a CSV file's name", "give --out FILE.csv")


def _check_free(args: Namespace, beside: Path) -> None:
    if args.out.exists() and args.out.samefile(args.points):
        raise Endo4dError(args.out, "is the file of points, which would be lost", "choose another --out")
    if not args.overwrite:
        refuse_existing([args.out, beside])
