"""Decide whether a run can be trusted for looking, and for measuring. Image scores such as PSNR have no say.

The checks of shape and of tracks are in `shape_findings.py` and `track_findings.py`; the others are here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from endo4d.evaluation.limits import (
    BAD_TISSUE_LIMIT,
    LOST_PATTERN_LIMIT,
    MISSING_STEPS_LIMIT,
    UNFITTED_LIMIT,
    Judgement,
    Trust,
    Use,
    make_pixel_limit,
)
from endo4d.evaluation.original import Original
from endo4d.evaluation.probe import Probe, probe_run
from endo4d.evaluation.shape_findings import MISSING_SOURCE_REMEDY, judge_shape
from endo4d.evaluation.side_detail import measure_mean_side_detail
from endo4d.evaluation.track_findings import judge_tracks
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Record
from endo4d.train.presets import make_config

_FIT_LONGER_REMEDY = "Fit again with `--preset default` or `fast`, and without `--steps`."


@dataclass(frozen=True, eq=False)
class Verdict:
    """The findings of all the checks of one run."""

    findings: list[Judgement]
    probes: list[Probe]
    """The measurements behind the findings on tracks, which the report also plots."""

    def trust(self, use: Use) -> Trust:
        """Return the rating of the worst finding for this use."""
        return max(finding.trust(use) or Trust.YES for finding in self.findings)

    def doubts(self, use: Use) -> list[Judgement]:
        """Return the findings that are rated worse than yes for this use, the worst first."""
        return sorted((each for each in self.findings if each.trust(use)), key=lambda each: -(each.trust(use) or 0))

    @property
    def reasons(self) -> list[Judgement]:
        """The findings that count against either use, the worst first."""
        return sorted((each for each in self.findings if each.worst), key=lambda each: -each.worst)

    @property
    def caveat(self) -> str:
        """The sentence that must stand beside any reading; empty if the run can be trusted for measuring."""
        trust = self.trust(Use.MEASURING)
        leads = {
            Trust.WITH_CARE: "Use this with care",
            Trust.UNKNOWN: "This is unchecked",
            Trust.NO: "Do not rely on this",
        }
        return f"{leads[trust]}: {self.doubts(Use.MEASURING)[0].found}." if trust else ""

    def as_json(self) -> dict[str, Any]:
        """Return the value of `eval`'s key `verdict`."""
        findings = [
            asdict(each) | {use.value: None if (trust := each.trust(use)) is None else trust.words for use in Use}
            for each in self.findings
        ]
        return {use.value: self.trust(use).words for use in Use} | {"findings": findings}


def compute_verdict(
    run: FittedRun, original: Original | None = None, scores: Mapping[str, Any] | None = None
) -> Verdict:
    """Run every check.

    `scores` come from `scoring.score_against_source` on `original`. Without both, or if the source has changed since
    the fit, the checks that need the footage are unknown.
    """
    if run.record.is_imported:
        found, meaning = "it was imported from a file", "Nothing is known of the footage or the fit behind it."
        remedy = "Fit the footage with `endo4d fit`."
        return Verdict([Judgement("fit", "Fit", Trust.UNKNOWN, Trust.UNKNOWN, found, meaning, remedy)], [])
    if not (original and scores) or scores["source_differs"]:
        original, scores = None, {}
    probes = probe_run(run, original)
    findings = [
        *judge_shape(run, scores, probes),
        *_judge_renders(run, probes, original is not None),
        _judge_side_view(run),
        *judge_tracks(run, probes, original is not None),
        *_judge_tool_masks(run),
        _judge_fit(run),
        *_judge_extent(run, probes),
    ]
    return Verdict(findings, probes)


def _judge_renders(run: FittedRun, probes: list[Probe], has_footage: bool) -> Iterator[Judgement]:
    """Rate how far the render lies from the footage, and how much of the tissue it leaves undrawn."""
    limit = make_pixel_limit(max(run.record.lens.width, run.record.lens.height))
    offset_px = max(
        (float(each) for probe in probes for each in probe.render_offsets_px if np.isfinite(each)), default=None
    )
    found = "the model could not be compared with the footage"
    if offset_px is not None:
        found = f"a tenth of the tissue is drawn over {offset_px:.1f} px from where the footage shows it"
    meaning = "The model is compared with the footage from the endoscope, and the worst frame checked counts."
    trust, remedy = limit.trust(offset_px), _FIT_LONGER_REMEDY if has_footage else MISSING_SOURCE_REMEDY
    yield Judgement(
        "placement",
        "Position in the picture",
        trust,
        trust,
        found,
        meaning,
        remedy,
        offset_px,
        limit.words("{:.1f} px"),
    )

    holes = max((float(probe.hole_fractions.max()) for probe in probes), default=None)
    found = "no frame could be drawn" if holes is None else f"{holes:.1%} of the tissue is not drawn"
    meaning, trust = "These are holes in the model, in the worst frame checked.", BAD_TISSUE_LIMIT.trust(holes)
    yield Judgement(
        "holes", "Coverage", trust, trust, found, meaning, _FIT_LONGER_REMEDY, holes, BAD_TISSUE_LIMIT.words()
    )


def _judge_side_view(run: FittedRun) -> Judgement:
    """Rate how much of its pattern the tissue keeps when it is seen from the side."""
    detail, found = measure_mean_side_detail(run), "the model shows no pattern to check from the side"
    if detail is not None:
        found = f"from the side, the tissue loses {1 - max(detail, 0):.0%} of its pattern"
    meaning = "A surface keeps its pattern from any side, and a fog is right only from the front."
    remedy = "Keep near the endoscope's own view, or fit a shorter and clearer stretch with `--frames`."
    trust = LOST_PATTERN_LIMIT.trust(None if detail is None else 1 - detail)
    return Judgement("side", "Side view", trust, None, found, meaning, remedy, detail, LOST_PATTERN_LIMIT.words())


def _judge_tool_masks(run: FittedRun) -> Iterator[Judgement]:
    """Yield a caveat if the tools were found by the small network alone."""
    if run.record.provenance.tools_are_rough:
        meaning = "Without DINOv2 only a small network looks for tools. One that it misses is modelled as tissue."
        remedy = "Fit again with a network connection or `--tool-model`, or give masks."
        yield Judgement(
            "tools", "Tools", Trust.WITH_CARE, Trust.WITH_CARE, "tools may be in the model", meaning, remedy
        )


def _judge_fit(run: FittedRun) -> Judgement:
    """Rate whether the fit finished and was long enough."""
    meaning = "Accuracy has been measured for finished fits of `fast`'s length and more."
    fractions = [_compute_step_fraction(window.record) for window in run.windows]
    if not run.finished:
        found, remedy = "the fit is unfinished", "Finish it with `--resume`."
        return Judgement("fit", "Fit", Trust.WITH_CARE, Trust.NO, found, meaning, remedy)
    if run.record.is_live:
        found, meaning = "it was made live, a frame at a time", "No later frame has corrected an earlier one."
        remedy = "Refine it with `endo4d fit SOURCE --out NEW --start-from RUN`."
        return Judgement("fit", "Fit", Trust.WITH_CARE, Trust.WITH_CARE, found, meaning, remedy)
    if None in fractions:
        return Judgement(
            "fit", "Fit", Trust.UNKNOWN, Trust.UNKNOWN, "the fit's length is unknown", meaning, _FIT_LONGER_REMEDY
        )
    fraction = min(filter(None, fractions))
    limit = (
        f"It needs {1 - MISSING_STEPS_LIMIT.no:.0%} of them, and under {1 - MISSING_STEPS_LIMIT.care:.0%} needs care."
    )
    trust, found = (
        MISSING_STEPS_LIMIT.trust(1 - fraction),
        f"the fit took {fraction:.0%} of the steps that `fast` takes",
    )
    return Judgement("fit", "Fit", trust, trust, found, meaning, _FIT_LONGER_REMEDY, fraction, limit)


def _compute_step_fraction(record: Record) -> float | None:
    """Return the fit's length as a fraction of the `fast` preset's, or None if its settings do not say."""
    fast, (steps, passes) = make_config("fast"), (record.settings.get(key) for key in ("steps", "passes"))
    if steps:
        return steps / fast.step_count(len(record.trained))
    return passes / fast.passes if passes else None


def _judge_extent(run: FittedRun, probes: list[Probe]) -> Iterator[Judgement]:
    """Rate the fraction of frames that are not fitted, and yield a caveat if some windows were not probed."""
    frames, gaps = run.frames, run.record.gaps
    unfitted = int(sum(np.ptp(frames.searchsorted([gap.start, gap.stop])) for gap in gaps))
    trust, fraction = UNFITTED_LIMIT.trust(unfitted / len(frames)), unfitted / len(frames)
    yield Judgement(
        "gaps",
        "Frames",
        trust,
        trust,
        f"{unfitted} of {len(frames)} frames are not fitted" if unfitted else f"all {len(frames)} frames are fitted",
        "Frames that cannot be used, as under smoke, are grey.",
        "Keep to the other frames, fit a clear stretch with `--frames`, or overrule a gap with `--keep`.",
        fraction,
        f"The limit is {UNFITTED_LIMIT.no:.0%} of them, and any needs care.",
    )
    if len(probes) < len(run.windows):
        yield Judgement(
            "sampled",
            "Extent",
            Trust.WITH_CARE,
            Trust.WITH_CARE,
            f"only {len(probes)} of {len(run.windows)} windows were checked",
            "A long run is checked in a few windows, evenly spread.",
            "Watch your own points with `endo4d export RUN --format overlay`, or fit that stretch with `--frames`.",
            len(probes) / len(run.windows),
        )
