"""The verdict's checks of shape and scale: whether they rest on measurements, and agree with them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from endo4d.evaluation.limits import DEPTH_ERROR_LIMIT, PARALLAX_LIMIT, Judgement, Trust, make_pixel_limit
from endo4d.evaluation.probe import Probe
from endo4d.evaluation.ruler_findings import judge_ruler, judge_width
from endo4d.runs.fitted import FittedRun
from endo4d.runs.record import Record
from endo4d.runs.shape_evidence import describe_shape_evidence
from endo4d.shared_options import SHARED

MISSING_SOURCE_REMEDY = (
    "Run `endo4d eval RUN --source SOURCE` with the footage that was fitted. If it now reads otherwise, fit again."
)
_STEREO_REMEDY = "fit calibrated stereo or metric depth"
_DEPTH_ERROR_MEANING = "This is the mean difference on tissue, as a share of the depth."
_DEPTH_REMEDY = "Look at the depth with `endo4d inspect`, and fit with `--preset default`."
_SHAPE_MEANING = "Two eyes or a sensor measure depth; one eye must travel to find it, and else can only guess."


def judge_shape(run: FittedRun, scores: Mapping[str, Any], probes: list[Probe]) -> Iterator[Judgement]:
    """Yield the findings on shape, scale, lens and camera path.

    `scores` come from `scoring.score_against_source`, and are empty if the source is gone. `run.ruler` is the
    scale from a tool's known width, if one was given.
    """
    record = run.record
    depth, eye_scores = scores.get("depth"), scores.get("right_eye")
    has_truth = bool(depth and depth["against"] == "truth")
    has_tool_scale = bool(run.ruler and run.ruler.contacts)
    if record.depth_is_prior:
        yield from [] if has_tool_scale else [_judge_one_eye(record)]
    elif eye_scores:
        yield _judge_right_eye(record, eye_scores, scores["scored_on"] == "held-out")
    elif not has_truth:
        yield _judge_given_depth(scores)
    if depth and has_truth:
        trust, found = DEPTH_ERROR_LIMIT.trust(depth["abs_rel"]), f"the depth is {depth['abs_rel']:.1%} from the truth"
        yield Judgement(
            "truth",
            "True depth",
            trust,
            trust,
            found,
            _DEPTH_ERROR_MEANING,
            _DEPTH_REMEDY,
            depth["abs_rel"],
            DEPTH_ERROR_LIMIT.words(),
        )
    yield judge_ruler(run, run.ruler) if run.ruler else _judge_scale(run, (eye_scores or {}).get("scale_ratio"), probes)
    yield from map(judge_width, run.width_checks)
    if record.provenance.focal_is_assumed and not record.provenance.focal_error:
        yield Judgement(
            "focal",
            "Lens",
            Trust.WITH_CARE,
            Trust.NO if record.depth_is_prior and not has_tool_scale else Trust.WITH_CARE,
            f"the focal length was assumed to be {record.lens.fx:.0f} px, which may stretch the shape",
            "Depth and width are out of proportion by as much as it is off. Error bars allow for that.",
            "Fit again with `--calibration` or `--focal`.",
            limit="With one eye and no tool's width, that rules out measuring.",
        )
    if run.camera_moves and not all(window.record.poses_were_given for window in run.windows):
        yield Judgement(
            "camera",
            "Camera's path",
            None,
            Trust.WITH_CARE,
            "the camera's path was estimated",
            "Motion that all the tissue shares may pass for the camera's, so the error bars of positions are wide.",
            "Rely on distances and strain, not on displacement or velocity; or give poses.",
        )


def _judge_one_eye(record: Record) -> Judgement:
    """Rate a shape that has no measured depth, and so rests on parallax or on a guess."""
    without_lens = replace(record.provenance, focal_is_assumed=False)  # the lens has a finding of its own
    found = f"the shape comes from {describe_shape_evidence(without_lens, record.depth_is_prior)}"
    if not record.provenance.parallax:
        remedy = (
            "If a tool's shaft is in view, `--tool-width MM` gives lengths near where it touches the tissue. Else look "
            f"from the endoscope only, and use only x and y of tracks. For 3D, move the camera, or {_STEREO_REMEDY}."
        )
        return Judgement("shape", "Shape", Trust.WITH_CARE, Trust.NO, found, _SHAPE_MEANING, remedy)
    trust = max(PARALLAX_LIMIT.trust(record.depth_error), Trust.WITH_CARE)
    return Judgement(
        "shape",
        "Shape",
        Trust.WITH_CARE if trust is Trust.NO else Trust.YES,
        trust,
        found,
        "One eye misses motion along its rays, so displacement and strain read low.",
        f"Quote lengths with `--errors`. For better, travel further while the tissue rests, or {_STEREO_REMEDY}.",
        record.depth_error,
        f"The limit is a standard deviation of {PARALLAX_LIMIT.no:.0%}, and one eye always needs care.",
    )


def _judge_right_eye(record: Record, eye_scores: Mapping[str, float], held_out: bool) -> Judgement:
    """Rate the shape by how well the rendered right eye matches the recorded one."""
    max_error_px = make_pixel_limit(max(record.working_size)).no
    trust = DEPTH_ERROR_LIMIT.trust(eye_scores["depth_share"])
    holdout_remedy = " Fast motion also puts held-out frames off: fit without `--holdout`." if held_out else ""
    return Judgement(
        "shape",
        "Shape",
        trust,
        max(trust, Trust.WITH_CARE if eye_scores["p90_px"] > max_error_px else Trust.YES),
        f"the right eye is drawn {eye_scores['median_px']:.2f} px from the recorded one, "
        f"which is {eye_scores['depth_share']:.1%} of the depth, "
        f"and a tenth of the tissue over {eye_scores['p90_px']:.2f} px",
        "It is the one real second view, so it tests the shape, but not the calibration.",
        "Check the calibration and the eyes' timing with `endo4d inspect`, "
        f"and keep points away from glare.{holdout_remedy}",
        eye_scores["depth_share"],
        f"The limit is {DEPTH_ERROR_LIMIT.no:.0%} of the depth; over {DEPTH_ERROR_LIMIT.care:.0%}, "
        f"or a tenth over {max_error_px:.1f} px, needs care.",
    )


def _judge_given_depth(scores: Mapping[str, Any]) -> Judgement:
    """Rate the shape by its agreement with the depth that the fit was given, which is no independent test."""
    if not (depth := scores.get("depth")):
        remedy = "Run `endo4d eval RUN --truth-depth DIR`." if scores else MISSING_SOURCE_REMEDY
        found = "the shape could not be compared with measured depth or a second eye"
        return Judgement("shape", "Shape", Trust.UNKNOWN, Trust.UNKNOWN, found, _SHAPE_MEANING, remedy)
    trust, found = (
        DEPTH_ERROR_LIMIT.trust(depth["abs_rel"]),
        f"the model is {depth['abs_rel']:.1%} from the depth that was given",
    )
    remedy = _DEPTH_REMEDY if trust else "Check it with a second eye, or with `endo4d eval RUN --truth-depth DIR`."
    if scores["source_is_stereo"]:
        trust, found = max(trust, Trust.UNKNOWN), f"{found}, which the right eye did not confirm"
        remedy = "Look at both with `endo4d inspect`; remove the depth to have it matched between calibrated eyes."
    else:
        found += ", which nothing has checked"
    return Judgement(
        "shape",
        "Shape",
        trust,
        max(trust, Trust.WITH_CARE),
        found,
        _DEPTH_ERROR_MEANING,
        remedy,
        depth["abs_rel"],
        DEPTH_ERROR_LIMIT.words(),
    )


def _judge_scale(run: FittedRun, ratio: float | None, probes: list[Probe]) -> Judgement:
    """Rate the unit of length. `ratio` is the run's scale over that of the stereo calibration, if both exist."""
    distances = [depth for probe in probes for depth in probe.depths[:, 1] if np.isfinite(depth)]
    distance = float(np.median(distances)) if distances else None
    trust, found, remedy = Trust.YES, f"lengths are in {run.unit}", "Check `--depth-scale` and the calibration's unit."
    if not run.has_scale:
        trust, found = Trust.WITH_CARE, "the scale is unknown, so lengths are not millimetres"
        flags = "`--depth-scale` or `--calibration`" if not run.record.depth_is_prior else "calibrated stereo"
        remedy = f"For millimetres, use `measure --tool-width` or `--known-length`, or fit again with {flags}."
    elif ratio and abs(ratio - 1) > DEPTH_ERROR_LIMIT.care:
        trust, found = (
            DEPTH_ERROR_LIMIT.trust(abs(ratio - 1)),
            f"the depth is {ratio:.3g} times what the calibrated eyes show",
        )
    elif distance is None:
        trust, found = Trust.UNKNOWN, "no tissue is drawn to judge the scale by"
    elif not SHARED.min_distance_mm <= distance <= SHARED.max_distance_mm:
        trust, found = Trust.NO, f"the tissue would be {distance:.3g} mm away, so the unit is wrong"
    else:
        found += f", and the tissue is {distance:.0f} mm away"
    meaning = "Millimetres are only as right as the calibration or the depth's unit."
    limit = (
        f"Endoscopes work at {SHARED.min_distance_mm} to {SHARED.max_distance_mm} "
        f"mm, and calibrated eyes must agree to {DEPTH_ERROR_LIMIT.no:.0%}."
    )
    return Judgement("scale", "Scale", None, trust, found, meaning, remedy, distance, limit * run.has_scale)
