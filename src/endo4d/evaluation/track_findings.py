"""The verdict's checks of tracking: whether the probes' points are lost, slip off their tissue or overstretch it.

They bear only on measuring, so their rating for looking is None. A probe is a grid of points that was followed through
one window, a seam is where two windows meet, and a shot is footage without a cut.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool

from endo4d.evaluation.limits import BAD_TISSUE_LIMIT, SLIP_LIMIT, Judgement, Limit, Trust, make_pixel_limit
from endo4d.evaluation.options import EVALUATION
from endo4d.evaluation.probe import Probe
from endo4d.evaluation.shape_findings import MISSING_SOURCE_REMEDY
from endo4d.measurement.options import MEASUREMENT
from endo4d.runs.fitted import FittedRun

_PointMask = Bool[np.ndarray, "frame point"]
_TOO_LITTLE_TISSUE = "too little tissue could be followed to tell"


def judge_tracks(run: FittedRun, probes: list[Probe], has_footage: bool) -> Iterator[Judgement]:
    """Yield the findings on lost points, slip, strain, seams and shots. The first three rate their worst frame."""
    # A limit has two thresholds: above `care` a figure needs care, and above `no` it fails.
    max_error_px = make_pixel_limit(max(run.record.lens.width, run.record.lens.height)).no
    # Only the anchored tracker, which corrects its tracks against keyframes, gives the motion error bars.
    if all(window.is_anchored for window in run.windows):
        yield _judge_worst_frame(
            "lost",
            "Tracking",
            BAD_TISSUE_LIMIT,
            _compute_fractions(probes, lambda probe: (probe.bars > max_error_px, probe.in_view)),
            "of the points are lost",
            f"A point is lost when its own 90% error bar is past {max_error_px:.1f} px, "
            "as under a tool or on smooth tissue.",
            "Pick points where the report's picture of tracks is green, or fit fewer frames with `--frames`.",
        )
    else:
        yield Judgement(
            "lost",
            "Tracking",
            None,
            Trust.UNKNOWN,
            "the motion has no error bars, so it may drift unnoticed",
            "Only a finished fit that was held to anchored tracks knows where they are unsure.",
            "Fit it anew with `--preset default` or `fast`." if run.finished else "Finish it with `--resume`.",
        )
    yield _judge_slips(probes, max_error_px, has_footage)
    yield _judge_worst_frame(
        "torn",
        "Strain",
        BAD_TISSUE_LIMIT,
        _compute_fractions(probes, lambda probe: (probe.overstretched, probe.in_view)),
        f"of the tissue is stretched or squeezed over {MEASUREMENT.strain.max_stretch:g} times",
        "That is likelier a fold, a cut or a lost track than tissue.",
        "See where with `endo4d render RUN --out DIR --maps strain`, and use no strain from there.",
    )
    # A seam has a cross-fade only if its windows overlap, and only then do points pass from one to the next.
    if seams := sum(seam.fade is not None for seam in run.seams):
        found = f"points were not checked from one of its {len(run.windows)} windows to the next"
        meaning = "A long clip is fitted in windows, and a point gains error as it passes from one to the next."
        remedy = "Measure with `--errors`, which allows for seams."
        yield Judgement("seams", "Seams", None, Trust.WITH_CARE, found, meaning, remedy, seams)
    # Shots are numbered from 0, so the last window's is the number of cuts.
    if cuts := run.windows[-1].shot:
        meaning = "No point is followed across a shot change, or across a gap that no window spans."
        found = f"the run falls into {cuts + 1} separate parts"
        yield Judgement("shots", "Shots", None, Trust.WITH_CARE, found, meaning, "Measure within one part.", cuts + 1)


def _judge_slips(probes: list[Probe], max_error_px: float, has_footage: bool) -> Judgement:
    """Rate the fraction of points that are off their tissue, in the frames where enough of them can be matched.

    A point's slip is its distance in pixels from where the footage shows its tissue, or NaN if that cannot be matched.
    """
    meaning = "The footage itself is matched against the frame where the points were picked, wherever it has pattern."
    if not has_footage:
        found = "the tracks could not be compared with the footage"
        return Judgement(
            "slips", "Tracks against the footage", None, Trust.UNKNOWN, found, meaning, MISSING_SOURCE_REMEDY
        )
    matched = _compute_fractions(probes, lambda probe: (np.isfinite(probe.slips), probe.seen))
    fractions = _compute_fractions(probes, lambda probe: (probe.slips > max_error_px, np.isfinite(probe.slips)))
    fractions = {
        frame: fraction
        for frame, fraction in fractions.items()
        if matched[frame] >= EVALUATION.limits.min_matched_fraction
    }
    return _judge_worst_frame(
        "slips",
        "Tracks against the footage",
        SLIP_LIMIT,
        fractions,
        f"of the points are over {max_error_px:.1f} px off their tissue",
        meaning,
        "Watch your points with `endo4d export RUN --format overlay`, and measure over fewer frames.",
        unchecked=len(matched) - len(fractions),
    )


def _compute_fractions(
    probes: list[Probe], select: Callable[[Probe], tuple[_PointMask, _PointMask]]
) -> dict[int, float]:
    """Return, by frame, the fraction of the eligible points that are marked. `select` gives (marked, eligible).

    A probe's first frame is left out, since nothing can have gone wrong where the points were picked.
    """
    return {
        int(frame): float(marked[eligible].mean())
        for probe in probes
        for frame, marked, eligible in list(zip(probe.frames, *select(probe), strict=True))[1:]
        if eligible.sum() >= EVALUATION.limits.min_frame_points
    }


def _judge_worst_frame(
    key: str,
    title: str,
    limit: Limit,
    fractions: dict[int, float],
    clause: str,
    meaning: str,
    remedy: str,
    unchecked: int = 0,
) -> Judgement:
    """Rate the largest of the per-frame fractions.

    `clause` follows the percentage in the message, and `unchecked` counts the frames that could not be judged.
    """
    if not fractions:
        return Judgement(key, title, None, Trust.UNKNOWN, f"{_TOO_LITTLE_TISSUE} what share {clause}", meaning, remedy)
    frame = max(fractions, key=fractions.__getitem__)
    trust, found = limit.trust(fractions[frame]), f"up to {fractions[frame]:.0%} {clause}"
    if trust is not Trust.YES:
        first = min(each for each, fraction in fractions.items() if fraction > limit.care)
        found += f", from about frame {first}"
    if unchecked:
        trust = max(trust, Trust.UNKNOWN if unchecked > len(fractions) else Trust.WITH_CARE)
        found += f"; {unchecked} of {unchecked + len(fractions)} frames have changed too much to check"
    return Judgement(key, title, None, trust, found, meaning, remedy, fractions[frame], limit.words())
