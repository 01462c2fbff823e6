"""Whether a run can be trusted for looking, and for measuring. No score of colour has a say."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from endo4d.evaluation.limits import PATTERN_LOST, STEPS_SHORT, TISSUE, UNFITTED, Judgement, Trust, Use, pixel_limit
from endo4d.evaluation.original import Original
from endo4d.evaluation.probe import Probe, probes_of
from endo4d.evaluation.shape_findings import GIVE_SOURCE, shape_findings
from endo4d.evaluation.side_detail import mean_side_detail
from endo4d.evaluation.track_findings import track_findings
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Record
from endo4d.train.presets import make_config

_FIT_LONGER = "Fit again with `--preset default` or `fast`, and without `--steps`."


@dataclass(frozen=True, eq=False)
class Verdict:
    findings: list[Judgement]
    probes: list[Probe]
    """What the findings of tracks rest on."""

    def trust(self, use: Use) -> Trust:
        """That of its worst finding."""
        return max(finding.trust(use) or Trust.YES for finding in self.findings)

    def doubts(self, use: Use) -> list[Judgement]:
        """The worst first."""
        return sorted((each for each in self.findings if each.trust(use)), key=lambda each: -(each.trust(use) or 0))

    @property
    def reasons(self) -> list[Judgement]:
        """The doubts for either use, the worst first."""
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
        """`eval`'s key `verdict`."""
        findings = [
            asdict(each) | {use.value: None if (trust := each.trust(use)) is None else trust.words for use in Use}
            for each in self.findings
        ]
        return {use.value: self.trust(use).words for use in Use} | {"findings": findings}


def verdict_of(run: FittedRun, original: Original | None = None, scores: Mapping[str, Any] | None = None) -> Verdict:
    """`scores` are the `source_scores` of `original`. What needs them is unknown without them."""
    if run.record.is_imported:
        found, meaning = "it was imported from a file", "Nothing is known of the footage or the fit behind it."
        remedy = "Fit the footage with `endo4d fit`."
        return Verdict([Judgement("fit", "Fit", Trust.UNKNOWN, Trust.UNKNOWN, found, meaning, remedy)], [])
    if not (original and scores) or scores["source_differs"]:
        original, scores = None, {}
    probes = probes_of(run, original)
    findings = [
        *shape_findings(run, scores, probes),
        *_picture(run, probes, original is not None),
        _side_view(run),
        *track_findings(run, probes, original is not None),
        *_tools(run),
        _fit(run),
        *_extent(run, probes),
    ]
    return Verdict(findings, probes)


def _picture(run: FittedRun, probes: list[Probe], has_footage: bool) -> Iterator[Judgement]:
    limit = pixel_limit(max(run.record.lens.width, run.record.lens.height))
    apart = max((float(each) for probe in probes for each in probe.misplaced if np.isfinite(each)), default=None)
    found = "the model could not be compared with the footage"
    if apart is not None:
        found = f"a tenth of the tissue is drawn over {apart:.1f} px from where the footage shows it"
    meaning = "The model is compared with the footage from the endoscope, and the worst frame checked counts."
    trust, remedy = limit.trust(apart), _FIT_LONGER if has_footage else GIVE_SOURCE
    yield Judgement(
        "placement", "Position in the picture", trust, trust, found, meaning, remedy, apart, limit.words("{:.1f} px")
    )

    holes = max((float(probe.holes.max()) for probe in probes), default=None)
    found = "no frame could be drawn" if holes is None else f"{holes:.1%} of the tissue is not drawn"
    meaning, trust = "These are holes in the model, in the worst frame checked.", TISSUE.trust(holes)
    yield Judgement("holes", "Coverage", trust, trust, found, meaning, _FIT_LONGER, holes, TISSUE.words())


def _side_view(run: FittedRun) -> Judgement:
    detail, found = mean_side_detail(run), "the model shows no pattern to check from the side"
    if detail is not None:
        found = f"from the side, the tissue loses {1 - max(detail, 0):.0%} of its pattern"
    meaning = "A surface keeps its pattern from any side, and a fog is right only from the front."
    remedy = "Keep near the endoscope's own view, or fit a shorter and clearer stretch with `--frames`."
    trust = PATTERN_LOST.trust(None if detail is None else 1 - detail)
    return Judgement("side", "Side view", trust, None, found, meaning, remedy, detail, PATTERN_LOST.words())


def _tools(run: FittedRun) -> Iterator[Judgement]:
    if run.record.provenance.tools_are_rough:
        meaning = "Without DINOv2 only a small network looks for tools. One that it misses is modelled as tissue."
        remedy = "Fit again with a network connection or `--tool-model`, or give masks."
        yield Judgement(
            "tools", "Tools", Trust.WITH_CARE, Trust.WITH_CARE, "tools may be in the model", meaning, remedy
        )


def _fit(run: FittedRun) -> Judgement:
    meaning = "Accuracy has been measured for finished fits of `fast`'s length and more."
    shares = [_share_of_steps(window.record) for window in run.windows]
    if not run.finished:
        found, remedy = "the fit is unfinished", "Finish it with `--resume`."
        return Judgement("fit", "Fit", Trust.WITH_CARE, Trust.NO, found, meaning, remedy)
    if run.record.is_live:
        found, meaning = "it was made live, a frame at a time", "No later frame has corrected an earlier one."
        remedy = "Refine it with `endo4d fit SOURCE --out NEW --start-from RUN`."
        return Judgement("fit", "Fit", Trust.WITH_CARE, Trust.WITH_CARE, found, meaning, remedy)
    if None in shares:
        return Judgement(
            "fit", "Fit", Trust.UNKNOWN, Trust.UNKNOWN, "the fit's length is unknown", meaning, _FIT_LONGER
        )
    share = min(filter(None, shares))
    limit = f"It needs {1 - STEPS_SHORT.no:.0%} of them, and under {1 - STEPS_SHORT.care:.0%} needs care."
    trust, found = STEPS_SHORT.trust(1 - share), f"the fit took {share:.0%} of the steps that `fast` takes"
    return Judgement("fit", "Fit", trust, trust, found, meaning, _FIT_LONGER, share, limit)


def _share_of_steps(record: Record) -> float | None:
    fast, (steps, passes) = make_config("fast"), (record.settings.get(key) for key in ("steps", "passes"))
    if steps:
        return steps / fast.step_count(len(record.trained))
    return passes / fast.passes if passes else None


def _extent(run: FittedRun, probes: list[Probe]) -> Iterator[Judgement]:
    frames, gaps = run.frames, run.record.gaps
    unfitted = int(sum(np.ptp(frames.searchsorted([gap.start, gap.stop])) for gap in gaps))
    trust, share = UNFITTED.trust(unfitted / len(frames)), unfitted / len(frames)
    yield Judgement(
        "gaps",
        "Frames",
        trust,
        trust,
        f"{unfitted} of {len(frames)} frames are not fitted" if unfitted else f"all {len(frames)} frames are fitted",
        "Frames that cannot be used, as under smoke, are grey.",
        "Keep to the other frames, fit a clear stretch with `--frames`, or overrule a gap with `--keep`.",
        share,
        f"The limit is {UNFITTED.no:.0%} of them, and any needs care.",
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
