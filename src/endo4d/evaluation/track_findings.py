"""Whether a run's points stay on their tissue."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool

from endo4d.evaluation.limits import FEWEST_POINTS, LEAST_MATCHED, SLIPPED, TISSUE, Judgement, Limit, Trust, pixel_limit
from endo4d.evaluation.probe import Probe
from endo4d.evaluation.shape_findings import GIVE_SOURCE
from endo4d.measurement.gauge import MOST_STRETCH
from endo4d.runs.fitted import FittedRun

_Marks = Bool[np.ndarray, "frame point"]
_NOTHING = "too little tissue could be followed to tell"


def track_findings(run: FittedRun, probes: list[Probe], has_footage: bool) -> Iterator[Judgement]:
    """Each is of its worst frame."""
    most = pixel_limit(max(run.record.lens.width, run.record.lens.height)).no
    if all(window.is_anchored for window in run.windows):
        yield _judged(
            "lost",
            "Tracking",
            TISSUE,
            _shares(probes, lambda probe: (probe.bars > most, probe.in_view)),
            "of the points are lost",
            f"A point is lost when its own 90% error bar is past {most:.1f} px, as under a tool or on smooth tissue.",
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
    yield _slips(probes, most, has_footage)
    yield _judged(
        "torn",
        "Strain",
        TISSUE,
        _shares(probes, lambda probe: (probe.torn, probe.in_view)),
        f"of the tissue is stretched or squeezed over {MOST_STRETCH:g} times",
        "That is likelier a fold, a cut or a lost track than tissue.",
        "See where with `endo4d render RUN --out DIR --maps strain`, and use no strain from there.",
    )
    if seams := sum(seam.fade is not None for seam in run.seams):
        found = f"points were not checked from one of its {len(run.windows)} windows to the next"
        meaning = "A long clip is fitted in windows, and a point gains error as it passes from one to the next."
        remedy = "Measure with `--errors`, which allows for seams."
        yield Judgement("seams", "Seams", None, Trust.WITH_CARE, found, meaning, remedy, seams)
    if shots := run.windows[-1].stretch:
        meaning = "No point is followed across a shot change, or across a gap that no window spans."
        found = f"the run falls into {shots + 1} separate parts"
        yield Judgement("shots", "Shots", None, Trust.WITH_CARE, found, meaning, "Measure within one part.", shots + 1)


def _slips(probes: list[Probe], most: float, has_footage: bool) -> Judgement:
    meaning = "The footage itself is matched against the frame where the points were picked, wherever it has pattern."
    if not has_footage:
        found = "the tracks could not be compared with the footage"
        return Judgement("slips", "Tracks against the footage", None, Trust.UNKNOWN, found, meaning, GIVE_SOURCE)
    matched = _shares(probes, lambda probe: (np.isfinite(probe.slips), probe.seen))
    shares = _shares(probes, lambda probe: (probe.slips > most, np.isfinite(probe.slips)))
    shares = {frame: share for frame, share in shares.items() if matched[frame] >= LEAST_MATCHED}
    return _judged(
        "slips",
        "Tracks against the footage",
        SLIPPED,
        shares,
        f"of the points are over {most:.1f} px off their tissue",
        meaning,
        "Watch your points with `endo4d export RUN --format overlay`, and measure over fewer frames.",
        unchecked=len(matched) - len(shares),
    )


def _shares(probes: list[Probe], marked_among: Callable[[Probe], tuple[_Marks, _Marks]]) -> dict[int, float]:
    """By frame. Where the points were picked, nothing can have gone wrong yet."""
    return {
        int(frame): float(marked[among].mean())
        for probe in probes
        for frame, marked, among in list(zip(probe.frames, *marked_among(probe), strict=True))[1:]
        if among.sum() >= FEWEST_POINTS
    }


def _judged(
    key: str,
    title: str,
    limit: Limit,
    shares: dict[int, float],
    are: str,
    meaning: str,
    remedy: str,
    unchecked: int = 0,
) -> Judgement:
    if not shares:
        return Judgement(key, title, None, Trust.UNKNOWN, f"{_NOTHING} what share {are}", meaning, remedy)
    frame = max(shares, key=shares.__getitem__)
    trust, found = limit.trust(shares[frame]), f"up to {shares[frame]:.0%} {are}"
    if trust is not Trust.YES:
        first = min(each for each, share in shares.items() if share > limit.care)
        found += f", from about frame {first}"
    if unchecked:
        trust = max(trust, Trust.UNKNOWN if unchecked > len(shares) else Trust.WITH_CARE)
        found += f"; {unchecked} of {unchecked + len(shares)} frames have changed too much to check"
    return Judgement(key, title, None, trust, found, meaning, remedy, shares[frame], limit.words())
