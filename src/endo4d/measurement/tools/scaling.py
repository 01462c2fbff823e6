"""Fit a run's metric scale to tools of known width.

Tissue lies at a tip's depth where the tip touches it, and is never nearer than a tip that occludes it. The log of true
depth over the run's depth is a Gaussian process, linear in the features of a `DepthBasis`, which these observations
condition. The result is a `Ruler`: a scale and a smooth correction of depth, or only a lower bound if no tip touches.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from endo4d.errors import Endo4dError
from endo4d.estimate.tracks.states import STDS_PER_INTERVAL
from endo4d.measurement.tools.choices import SideValue, find_tool_at_side
from endo4d.measurement.tools.contacts import SampledFlow, TipTissue, find_tip_tissue
from endo4d.measurement.tools.cylinders import Tool
from endo4d.measurement.tools.options import INSTRUMENTS
from endo4d.runs.fitted import FittedRun
from endo4d.runs.options import RUNS
from endo4d.runs.ruler import Contact, DepthBasis, Ruler
from endo4d.shared_options import SHARED


class _Site(NamedTuple):
    """One observation of the scale: a piece of tissue under a tip."""

    contact: Contact
    position: Float[np.ndarray, "3"]
    window: int
    log_scale: float
    """The log of the tip's depth in millimetres over the tissue's depth in the run's unit."""
    std: float


def fit_ruler(run: FittedRun, widths: dict[Tool, float], named: list[SideValue], flow: SampledFlow) -> Ruler:
    """Return the scale that these tools give. `named` lists frames in which the user says that one touches tissue."""
    options = INSTRUMENTS.scale
    tissues = {tool: find_tip_tissue(run, tool, flow) for tool in widths}
    log_scales = {tool: np.log(widths[tool] * tool.tips[:, 2] / tissues[tool].depths) for tool in widths}
    usable = {tool: np.isfinite(log_scales[tool]) & (tool.tip_stds < options.max_tip_std_fraction) for tool in widths}
    if not any(each.any() for each in usable.values()):
        cause = "no frame shows a tool's tip over tissue, together with enough of its shaft to place it"
        raise Endo4dError("--tool-width", cause, "fit frames that show both, or use --known-length")
    touches = {tool: tissues[tool].moves_with_tip & usable[tool] for tool in widths}
    for side, frame in named:
        tool = _find_touching(side, frame, {tool: np.where(usable[tool], log_scales[tool], np.nan) for tool in widths})
        touches[tool] |= tool.frames == frame
    depth = float(np.nanmedian(np.concatenate([tissue.depths for tissue in tissues.values()])))
    lens = run.record.lens
    view_width = depth * max(lens.width, lens.height) / lens.fx
    sites, occluded = (
        [
            site
            for tool in widths
            for site in _find_sites(run, tool, tissues[tool], log_scales[tool], which[tool], view_width)
        ]
        for which in (touches, {tool: usable[tool] & ~touches[tool] for tool in widths})
    )
    basis = DepthBasis.of(view_width, run.record.depth_error, [window.shot for window in run.windows])
    ruler = _fit_to_contacts(basis, sites, occluded) if sites else _fit_lower_bound(basis, occluded)
    if not SHARED.min_distance_mm <= ruler.scale * depth <= SHARED.max_distance_mm:
        cause = f"would put the tissue {ruler.scale * depth:.3g} mm from the lens, so it cannot be true"
        raise Endo4dError("--tool-width", cause, "give the shaft's diameter in millimetres")
    return replace(ruler, basis=replace(basis, frequencies=basis.frequencies / ruler.scale))


def _find_touching(side: str | None, frame: float, log_scales: dict[Tool, Float[np.ndarray, " n"]]) -> Tool:
    """Return the tool that touches tissue in a frame: the one at `side`, or else the deepest relative to the tissue."""
    tools = [find_tool_at_side(side, list(log_scales), "--contact")] if side else list(log_scales)
    depths = {tool: value for tool in tools for value in log_scales[tool][tool.frames == frame] if np.isfinite(value)}
    if not depths:
        shown = np.concatenate([[], *(tool.frames[np.isfinite(log_scales[tool])] for tool in tools)])
        remedy = (
            f"the nearest frame that does is {shown[np.abs(shown - frame).argmin()]:g}" if len(shown) else "drop it"
        )
        raise Endo4dError("--contact", f"frame {frame:g} shows no tip together with a straight shaft", remedy)
    return max(depths, key=depths.__getitem__)


def _find_sites(
    run: FittedRun,
    tool: Tool,
    tissue: TipTissue,
    log_scales: Float[np.ndarray, " n"],
    remaining: Bool[np.ndarray, " n"],
    view_width: float,
) -> list[_Site]:
    """Pool the `remaining` frames into sites, by where on the tissue the tip is."""
    sites, stds = [], np.hypot(tool.tip_stds, INSTRUMENTS.scale.contact_std_widths / tool.tips[:, 2])
    zoom = run.record.lens.width / run.record.working_size[0]
    while remaining.any():
        best = int(np.where(remaining, stds, np.inf).argmin())
        is_near = (
            np.linalg.norm(tissue.positions - tissue.positions[best], axis=1)
            < INSTRUMENTS.scale.site_radius_fraction * view_width
        )
        pooled = remaining & is_near & (tissue.windows == tissue.windows[best])
        median = np.quantile(log_scales[pooled], 0.5, weights=stds[pooled] ** -2, method="inverted_cdf")
        scatter = np.sqrt(np.average((log_scales[pooled] - median) ** 2, weights=stds[pooled] ** -2))
        x, y = ((np.array(tool.outlines[best].tip) + 0.5) * zoom - 0.5).tolist()
        contact, std = (
            Contact(tool.name, int(tool.frames[best]), (x, y), tuple(tool.frames[pooled].tolist())),
            float(np.hypot(stds[best], scatter)),
        )
        sites.append(_Site(contact, tissue.positions[best], int(tissue.windows[best]), float(median), std))
        remaining = remaining & ~pooled
    return sites


def _compute_features(basis: DepthBasis, sites: list[_Site]) -> Float[np.ndarray, "site weight"]:
    positions, windows = np.array([site.position for site in sites]), np.array([site.window for site in sites])
    return basis.of_places(positions) + basis.of_windows(windows)


def _compute_posterior(basis: DepthBasis, sites: list[_Site]) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and covariance of the features' weights. The last, a constant, has a flat prior."""
    stds = np.array([[site.std] for site in sites])
    rows = _compute_features(basis, sites) / stds
    covariance = np.linalg.inv(rows.T @ rows + np.diag(np.append(np.ones(rows.shape[1] - 1), 0)))
    return covariance @ rows.T @ (np.array([site.log_scale for site in sites]) / stds[:, 0]), covariance


def _fit_to_contacts(basis: DepthBasis, sites: list[_Site], occluded: list[_Site]) -> Ruler:
    """Condition on the contacts, and then on each other tip that would lie inside the tissue, the deepest first."""
    used, remaining = sites[:1], sites[1:] + occluded
    while True:
        weights, covariance = _compute_posterior(basis, used)
        if not remaining:
            break
        rows, stds = _compute_features(basis, remaining), np.array([site.std for site in remaining])
        behind = np.array([site.log_scale for site in remaining]) - rows @ weights
        index = 0 if len(used) < len(sites) else int((behind / stds).argmax())
        if len(used) >= len(sites) and behind[index] < stds[index]:
            break
        if abs(behind[index]) > INSTRUMENTS.scale.max_conflict_stds * np.sqrt(
            rows[index] @ covariance @ rows[index] + stds[index] ** 2
        ):
            _refuse_conflict(remaining[index], used, float(behind[index]))
        used.append(remaining.pop(index))
    # The constant is set so that the correction is zero, on average, at the contacts.
    constant = float((_compute_features(basis, sites) @ weights).mean())
    weights[-1] -= constant
    return Ruler(
        float(np.exp(constant)), [site.contact for site in sites], basis, weights, np.linalg.cholesky(covariance)
    )


def _refuse_conflict(site: _Site, others: list[_Site], log_ratio: float) -> None:
    contact = site.contact
    cause = (
        f"the {contact.tool} tool in frame {contact.frame} would put the tissue {np.exp(log_ratio):.2g} times as far "
        f"away as the {others[0].contact.tool} tool in frame {others[0].contact.frame} does, so a width cannot be true"
    )
    raise Endo4dError("--tool-width", cause, "give each tool its own, such as left=8 right=5, or name just one")


def _fit_lower_bound(basis: DepthBasis, occluded: list[_Site]) -> Ruler:
    """Return the smallest scale at which the tissue lies behind all tips, allowing for the errors of both."""
    shape_std = float(np.linalg.norm(basis.amplitudes))
    min_log_scale = max(site.log_scale - STDS_PER_INTERVAL * np.hypot(site.std, shape_std) for site in occluded)
    count = _compute_features(basis, occluded).shape[1]
    return Ruler(
        float(np.exp(min_log_scale)), [], basis, np.zeros(count), np.diag([*[1] * (count - 1), RUNS.ruler.unknown_std])
    )
