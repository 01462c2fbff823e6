"""`export --format web`: writes one HTML file that holds a compressed run and the scripts that play it."""

from base64 import b64encode
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import jinja2
import numpy as np
import torch
from PIL import Image

from endo4d.backends import gaussians as spec
from endo4d.backends.threads import limit_torch_threads
from endo4d.data.phantom.tool import Capsule
from endo4d.errors import Endo4dError
from endo4d.evaluation.limits import Trust, Use
from endo4d.evaluation.original import Original
from endo4d.evaluation.verdict import Verdict
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.options import EXPORT
from endo4d.export.tools import DrawnTools
from endo4d.export.web.coding import Coded
from endo4d.export.web.contents import CodedWindow, PageContents
from endo4d.export.web.figures import encode_lines, encode_meshes
from endo4d.export.web.options import WEB_PAGE
from endo4d.files import write_text
from endo4d.geometry.camera import Intrinsics
from endo4d.geometry.harmonics import LINEAR_FORMS
from endo4d.imaging.legends import RgbImage, apply_colormap
from endo4d.measurement.context import check_limit
from endo4d.measurement.evidence import EVIDENCE, NEVER_SEEN_LABEL
from endo4d.measurement.lines import TissueLine, trace_closed_lines
from endo4d.measurement.maps import EVIDENCE_COLORS, choose_strain_range
from endo4d.measurement.options import MEASUREMENT
from endo4d.measurement.points import Points
from endo4d.measurement.quantities import list_shape_caveats, resolve_reference_frame
from endo4d.measurement.solid.anatomy import Anatomy
from endo4d.measurement.solid.subsurface import SUBSURFACE_WARNING
from endo4d.measurement.tracking import TrackedPoints
from endo4d.measurement.uncertainty import UNANCHORED_WARNING
from endo4d.model.options import MODEL
from endo4d.progress import Progress, Warn
from endo4d.runs.fitted import FittedRun
from endo4d.runs.options import RUNS
from endo4d.runs.ruler import Ruler
from endo4d.runs.stored import count_gaussians
from endo4d.runs.window import Window
from endo4d.shared_options import SHARED

MAX_FRAMES, MAX_POINTS, MAX_MODEL_MB, MAX_GAUSSIANS = 3000, 200, 400, 2_000_000
_SCRIPTS = (
    "common",
    "decoding",
    "model",
    "projection",
    "painter",
    "carrier",
    "tracking",
    "distance",
    "pairs",
    "chart",
    "shafts",
    "figures",
    "backdrop",
    "stage",
    "app",
)
_COMPACT_JSON = {"separators": (",", ":")}


@dataclass(frozen=True, eq=False)
class PageChoices:
    """What the page is to show."""

    frames: list[float]
    seconds: list[float]
    """The times at which the frames are played."""
    is_timed: bool
    """Whether the seconds are the recording's, and not those of an assumed rate."""
    verdict: Verdict
    reference: float | None = None
    """The frame against which strain is measured."""
    points: Points | None = None
    footage: Original | None = None
    """The source's frames, if they are to be shown beside the model."""
    is_marked: bool = True
    """Whether the page opens with tissue that was never seen greyed."""
    tools: DrawnTools | None = None
    anatomy: Anatomy | None = None


@torch.no_grad()
@limit_torch_threads()
def write_page(path: Path, run: FittedRun, choices: PageChoices, progress: Progress, warn: Warn) -> None:
    """Write the page, and warn of its limits. Nothing in it names the source or the run."""
    options = WEB_PAGE.quality
    frames, verdict = choices.frames, choices.verdict
    meshes = choices.anatomy and DrawnMeshes(choices.anatomy, WEB_PAGE.max_mesh_triangles)
    if run.record.corrections:  # the player cannot blend loop closure through a window, so it jumps at the seams
        run = run.without_easing()
    _refuse_too_large(run, frames)
    reference = None if choices.reference is None else resolve_reference_frame(run, choices.reference)
    contents, caveats, points = PageContents(run, frames, reference), _list_caveats(run), []
    lines, caveats = list[TissueLine](), caveats + [SUBSURFACE_WARNING] * bool(meshes)
    if choices.points:
        check_limit(choices.points, len(choices.points.names), MAX_POINTS, "points")
        tracked = TrackedPoints(run, choices.points, contents.visibility)
        points, lines = contents.encode_points(tracked), trace_closed_lines(tracked)
        list(map(warn, (message for message in tracked.warnings() if message not in caveats)))
    data = _encode_constants(run) | {
        "frames": contents.encode_frames(),
        "seconds": choices.seconds,
        "isTimed": choices.is_timed,
    }
    data |= {
        "rules": contents.uncertainty.rules() | {"settling": MEASUREMENT.binding.settling_frames},
        "hasErrors": contents.uncertainty.is_known,
        "points": points,
        "trust": verdict.trust(Use.MEASURING).words,
        "meshes": meshes and encode_meshes(run, meshes, frames),
        "lines": encode_lines(run, lines, frames) if lines else None,
        "ruler": run.ruler and _encode_ruler(run, run.ruler, contents.windows, frames),
        "tools": choices.tools and [list(map(_encode_tool, choices.tools.at(frame))) for frame in frames],
        "mark": {
            "isOn": choices.is_marked and not run.record.is_imported,
            "greyness": MODEL.unseen_greyness,
            "words": NEVER_SEEN_LABEL,
            "backdropSide": EXPORT.backdrop_side_px,
            "minTurn": np.radians(EXPORT.backdrop_min_turn_deg),
            "backShare": EXPORT.backdrop_depth_fraction,
            "outline": [EXPORT.outline_window_fraction, *EXPORT.outline_drawn_fractions],
        },
    }
    player_bytes = (
        len(
            _render_page(
                run, verdict, data | {"points": [], "meshes": None, "lines": None}, [], [], caveats, 0
            ).encode()
        )
        + 1000
    )
    windows: list[CodedWindow] = []
    for window in contents.windows:
        progress("Exporting", len(windows), len(contents.windows), None)
        max_bytes = window.model_file.stat().st_size + (options.size_allowance_mb * 1e6 - player_bytes) / len(
            contents.windows
        )
        windows.append(contents.encode_window(window, max_bytes))
    progress("Exporting", len(windows), len(windows), None)
    data["strainSpan"] = choose_strain_range(np.concatenate([window.strains for window in windows]))
    psnr = min(window.psnr for window in windows)
    footage = (
        [_encode_webp(color) for color in choices.footage.colors([*map(run.nearest, frames)])]
        if choices.footage
        else []
    )
    write_text(path, _render_page(run, verdict, data, [window.data for window in windows], footage, caveats, psnr))
    list(map(warn, caveats))
    for use in Use:
        if (trust := verdict.trust(use)) > Trust.WITH_CARE:
            warn(f'the verdict for {use} is "{trust.words}", and the page says so: {verdict.doubts(use)[0].found}')
    if psnr < options.warn_below_psnr_db:
        warn(f"the page's images are only within {psnr:.0f} dB of the run's")
    if (megabytes := path.stat().st_size / 1e6) > options.warn_above_mb:
        warn(f"the page has {megabytes:.0f} MB, too large for most mail and slow on a phone; --frames A:B takes a part")
    if footage:
        warn("the page contains the source's frames")


def _refuse_too_large(run: FittedRun, frames: list[float]) -> None:
    """Refuse more frames, megabytes of models or Gaussians than one page can hold."""
    megabytes, counted = 0.0, set()
    for count, frame in enumerate(frames):
        if (window := run.window_at(frame)) not in counted:
            counted.add(window)
            megabytes += window.model_file.stat().st_size / 1e6
        if count == MAX_FRAMES or (megabytes > MAX_MODEL_MB and len(counted) > 1):
            cause = f"is too large for one page, which holds {MAX_FRAMES:,} frames and {MAX_MODEL_MB} MB of models"
            raise Endo4dError(run.folder, cause, f"take a part, such as --frames {frames[0]:g}:{frame:g}")
    if (count := max(count_gaussians(window.model_file) for window in counted)) > MAX_GAUSSIANS:
        raise Endo4dError(
            run.folder, f"has {count:,} Gaussians, and a page holds {MAX_GAUSSIANS:,}", "use --format spz"
        )


def _list_caveats(run: FittedRun) -> list[str]:
    """Return the limits that the page states. The run's own warnings are left out, since they name its files."""
    if run.record.is_imported:
        return ["this is an imported file, which does not say which tissue was seen; its depth may be no surface"]
    caveats = list_shape_caveats(run)
    if run.ruler or run.width_checks:
        caveats += run.scale_caveats
    elif run.unit == "approximate mm":
        caveats.append("the focal length was assumed, so only depth is measured")
    if not run.finished:
        caveats.append("the fit is unfinished, and its distances have no error bars")
    elif not all(window.is_anchored for window in run.windows):
        caveats.append(UNANCHORED_WARNING)
    return caveats


def _encode_constants(run: FittedRun) -> Coded:
    """Return the data that hold for all frames: the lenses, the renderer's constants and the colour scales."""
    camera = run.camera(run.frames[0])
    grid = np.dstack(
        np.meshgrid(*(np.linspace(0, side - 1, WEB_PAGE.lens_grid_samples) for side in (camera.width, camera.height)))
    )
    offsets = run.to_stored(grid.reshape(-1, 2)).reshape(grid.shape) - grid
    return {
        "unit": run.unit,
        "toStored": np.nan_to_num(offsets).round(2).tolist() if run.record.stored_eye else None,
        "lens": Intrinsics.of(camera).model_dump(),
        "grid": Intrinsics.of(fitted := run.as_fitted(camera)).model_dump(),
        "tangentLimits": spec.compute_tangent_limits(fitted),
        "maxCutaway": SHARED.max_cutaway_fraction,
        "renderer": {"minAlpha": spec.MIN_ALPHA, "maxAlpha": spec.MAX_ALPHA, "blur": spec.BLUR, "near": spec.NEAR},
        "harmonicForms": LINEAR_FORMS.transpose(2, 0, 1).reshape(16, -1).tolist(),
        "palette": apply_colormap(np.linspace(0, 1, 256)[None], 0, 1).ravel().tolist(),
        "evidence": [
            {"name": name, "color": color} for name, color in zip(EVIDENCE, EVIDENCE_COLORS.tolist(), strict=True)
        ],
    }


def _encode_ruler(run: FittedRun, ruler: Ruler, windows: list[Window], frames: list[float]) -> Coded:
    """Return the uncertainty of a scale from tools, from which `distance.js` finds depth errors in these windows."""
    basis, waves = ruler.basis, 2 * len(ruler.basis.amplitudes)
    rows = np.vstack(
        [
            np.tile(basis.amplitudes, 2)[:, None] * ruler.covariance_root[:waves],
            basis.of_windows(np.array(list(map(run.windows.index, windows)))) @ ruler.covariance_root,
        ]
    )
    rows = np.linalg.qr(rows.T).R.T.round(4)  # the same covariance, in the fewest numbers
    return {
        "frequencies": basis.frequencies.T.round(6).tolist(),
        "touches": np.unique(np.interp(ruler.frames, frames, range(len(frames))).round()).astype(int).tolist(),
        "unseenMotion": RUNS.ruler.unseen_motion * run.record.depth_is_prior,
        "waves": rows[:waves].tolist(),
        "windows": rows[waves:].tolist(),
    }


def _encode_tool(capsule: Capsule) -> Coded:
    return {
        "start": capsule.start.round(2).tolist(),
        "axis": capsule.axis.round(4).tolist(),
        "radius": round(capsule.radius, 2),
    }


def _encode_webp(color: RgbImage) -> str:
    Image.fromarray(color).save(file := BytesIO(), "WEBP", quality=80)
    return "data:image/webp;base64," + b64encode(file.getvalue()).decode()


def read_assets(*names: str) -> str:
    """Return the text of these files of the player, one after another. The viewer uses some of them too."""
    return "\n".join((files(__package__) / name).read_text("utf-8") for name in names)


def _render_page(
    run: FittedRun,
    verdict: Verdict,
    data: Coded,
    windows: list[Coded],
    footage: list[str],
    caveats: list[str],
    psnr: float,
) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = _COMPACT_JSON
    return environment.from_string(read_assets("player/page.html")).render(
        data=data,
        windows=windows,
        footage=footage,
        caveats=caveats,
        verdict=verdict,
        uses=list(Use),
        is_imported=run.record.is_imported,
        has_masks=not run.record.is_imported and any(window.masks.hides_any for window in run.windows),
        unit_words=run.unit_words,
        shape_evidence=run.shape_evidence,
        psnr=psnr,
        side_degrees=WEB_PAGE.quality.side_view_deg,
        version=version("endo4d"),
        style=read_assets("vendor/vendor.css", "player/common.css", "player/page.css"),
        vendor=read_assets("vendor/vendor.js"),
        licences=read_assets("vendor/LICENSES.txt"),
        script=read_assets(*(f"player/{name}.js" for name in _SCRIPTS)),
    )
