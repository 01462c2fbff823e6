"""The HTML summary of a run that a Jupyter notebook shows for a `Run`."""

from endo4d.evaluation.limits import Use
from endo4d.evaluation.scoring import judge_run
from endo4d.export.marked import draw_marked
from endo4d.export.options import EXPORT
from endo4d.export.report_pictures import encode_webp
from endo4d.export.side_view import SideView
from endo4d.imaging.sampling import limit_size
from endo4d.measurement.evidence import NEVER_SEEN_LABEL, Visibility
from endo4d.measurement.tables import format_html
from endo4d.runs.fitted import FittedRun

_PICTURE_SIDE_PX = 400


def format_run_html(run: FittedRun) -> str:
    """Return HTML with the verdict and two views. Notebooks are passed on, so it names no file."""
    lens, frames, verdict = run.record.lens, run.windows[len(run.windows) // 2].frames, judge_run(run)
    frame, size = int(frames[len(frames) // 2]), limit_size((lens.height, lens.width), _PICTURE_SIDE_PX)
    cameras, visibility = [run.camera(frame), SideView(run, EXPORT.side_view_deg).camera(frame)], Visibility(run)
    views = [draw_marked(run, visibility, frame, camera.resized(*size)) for camera in cameras]
    images = "".join(f'<img src="{encode_webp([view])}"> ' for view in views)
    lines = [f"Lengths are {run.unit_words}.", *(f"Trust it for {use}? {verdict.trust(use).words}" for use in Use)]
    lines += [f"{reason.bearing}: {reason.found}." for reason in verdict.reasons]
    caption = f"<p>Frame {frame}, from the endoscope and from {EXPORT.side_view_deg}° aside; {NEVER_SEEN_LABEL}.</p>"
    title = f"A model of {len(run.frames):,} frames of {lens.width}x{lens.height}"
    return format_html(title, lines, markup=images + caption)
