"""Fuse the keyframes' depth maps into one consistent surface, and render its depth for any nearby view.

The shape stage calls this after bundle adjustment, in which each keyframe has a depth map of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float32

from endo4d.estimate.shape.keys import invert_flow
from endo4d.estimate.shape.links import CELL_PX
from endo4d.estimate.shape.options import SHAPE
from endo4d.estimate.shape.structure import RigidMotion, Structure, compute_rigid_flow
from endo4d.imaging.blurring import gaussian_blur
from endo4d.imaging.sampling import Plane, warp


@dataclass(frozen=True, eq=False)
class FusedDepth:
    """The fused depth of one view, at its nodes: the centres of cells of `CELL_PX` x `CELL_PX` pixels."""

    log_depth: Plane
    """The natural logarithm of depth."""
    scatter: Plane
    """The weighted mean absolute deviation of the keyframes' log depths from the fused one."""
    precision: Plane
    """The highest precision that any agreeing keyframe has for this tissue."""


@dataclass(frozen=True, eq=False)
class KeyframeSurfaces:
    """The keyframes' depth maps, with the precision (inverse variance) of each node's log depth."""

    structure: Structure
    precision: Float32[np.ndarray, "key row col"]

    def fuse(self) -> tuple["KeyframeSurfaces", Float32[np.ndarray, "key row col"]]:
        """Fuse each keyframe's depth with that of the nearest views, earlier or later. Also return their scatter.

        Each round brings the keyframes nearer to one surface. Only the first says how well they measured it.
        """
        structure, rounds = self.structure, list[list[FusedDepth]]()
        fused = replace(self, precision=np.stack([gaussian_blur(plane, 1.5) for plane in self.precision]))
        nearest = [
            np.argsort(structure.measure_view_distances(keyframe), kind="stable")[: SHAPE.fusion.max_keyframes]
            for keyframe in range(len(structure))
        ]
        for _ in range(SHAPE.fusion.rounds):
            found = [
                fused.fuse_into_view(view, dict.fromkeys(keyframes, 1.0))
                for view, keyframes in zip(structure.views, nearest, strict=True)
            ]
            fused = replace(fused, structure=replace(structure, log_depths=np.stack([one.log_depth for one in found])))
            rounds.append(found)
        scatter, precision = (np.stack([getattr(one, name) for one in rounds[0]]) for name in ("scatter", "precision"))
        return replace(fused, precision=precision), scatter

    def fuse_into_view(self, view: RigidMotion, keyframe_weights: dict[int, float]) -> FusedDepth:
        """Return a view's depth as a robust mean (IRLS) over the given keyframes.

        `view` is camera from world, and must be near the first keyframe in `keyframe_weights`.
        """
        options = SHAPE.fusion
        structure, keyframe = self.structure, next(iter(keyframe_weights))
        flow, depth = compute_rigid_flow(
            structure.lens, structure.log_depths[keyframe], structure.compute_relative_pose(keyframe, view)
        )
        log_depth = warp(np.log(depth), invert_flow(flow) / CELL_PX)
        changes, weights, precision = np.stack(
            [self._compare_with_keyframe(other, view, log_depth) for other in keyframe_weights], 1
        )
        weights *= np.sqrt(precision / (self.precision[keyframe].mean() + 1e-9)) + options.unmeasured_weight
        weights *= np.array([*keyframe_weights.values()], np.float32)[:, None, None]
        sigma = options.smoothing_sigma_fraction * max(log_depth.shape)
        # Where most keyframes disagree, a narrow scale would let each node side with another one, and tear the surface.
        disagreement = gaussian_blur(np.average(np.abs(changes), 0, weights + 1e-12), sigma)
        change, scale = (
            np.zeros_like(log_depth),
            np.maximum(options.scale_over_disagreement * disagreement, options.robust_scale),
        )
        for scale_factor in 3, 1, 1:
            robust_weights = weights / (1 + ((changes - change) / (scale_factor * scale)) ** 2) ** 2 + 1e-12
            change = (robust_weights * changes).sum(0) / robust_weights.sum(0)
        deviations, log_depth = np.abs(changes - change), log_depth + change
        scatter = (weights * np.minimum(deviations, 5 * options.robust_scale)).sum(0) / (weights.sum(0) + 1e-9)
        kept_detail = 1 / (1 + (gaussian_blur(scatter, sigma) / options.half_detail_scatter) ** 4)
        smooth = gaussian_blur(log_depth, sigma)
        return FusedDepth(
            smooth + kept_detail * (log_depth - smooth),
            scatter,
            (precision * (deviations < 2 * options.robust_scale)).max(0),
        )

    def _compare_with_keyframe(
        self, keyframe: int, view: RigidMotion, log_depth: Plane
    ) -> Float32[np.ndarray, "3 row col"]:
        """Return three maps: how much deeper in log depth a keyframe sees each node, its weight, and its precision."""
        structure = self.structure
        flow, depth = compute_rigid_flow(
            structure.lens, log_depth, np.linalg.inv(structure.compute_relative_pose(keyframe, view))
        )
        keyframe_maps = np.dstack([structure.log_depths[keyframe], self.precision[keyframe], np.ones_like(log_depth)])
        found, precision, inside = warp(keyframe_maps, flow / CELL_PX, border=0).transpose(2, 0, 1)
        depth_ratio, inside = depth / np.exp(log_depth), inside > 0.999
        change = np.where(inside, (found - np.log(depth)) * np.minimum(depth_ratio, 1), 0)
        return np.array([change, inside / np.maximum(depth_ratio, 0.7) ** 2, precision * inside], np.float32)
