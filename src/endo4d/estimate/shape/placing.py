"""Find the pose of a frame between two keyframes, once the monocular bundle adjustment has fixed those."""

from bisect import bisect_right

import cv2
import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.estimate.shape.keys import Keyframes
from endo4d.estimate.shape.links import MatchImage, match_frames
from endo4d.estimate.shape.reconstruction import fit_rigid_motion
from endo4d.estimate.shape.structure import RigidMotion, Structure, compute_rigid_flow
from endo4d.estimate.shape.terms import EXPOSURE, RESIDUAL, linearise_link
from endo4d.geometry.rotation import twists_to_matrices
from endo4d.imaging.sampling import resize


def localise_frame(
    clip: DecodedClip, index: int, keyframes: Keyframes, structure: Structure, images: list[MatchImage]
) -> tuple[RigidMotion, dict[int, float]]:
    """Return a frame's camera from world, and the weights of the keyframes on either side, the larger first.

    Unless the clip has poses, the frame is matched to both keyframes, and its pose is refined by Gauss-Newton.
    """
    before = bisect_right(keyframes.indices, index) - 1
    if keyframes.indices[before] == index:
        return structure.views[before], {before: 1.0}
    fraction = (index - keyframes.indices[before]) / (keyframes.indices[before + 1] - keyframes.indices[before])
    weights = dict(sorted({before: 1 - fraction, before + 1: fraction}.items(), key=lambda pair: -pair[1]))
    if clip.has_poses:
        return np.linalg.inv(clip.world_from_camera[index]), weights
    lens, image, log_depths = (
        structure.lens,
        MatchImage.of(clip.color[index], clip.tissue[index], images[0].size),
        structure.log_depths,
    )
    chained = cv2.resize(keyframes.chained_flows[index], image.grid) * np.float32(
        image.grid[0] / keyframes.chained_flows[index].shape[1]
    )
    view = (
        fit_rigid_motion(lens, log_depths[before], chained, resize(images[before].planes[..., 2], *image.grid))
        @ structure.views[before]
    )
    links = {
        keyframe: match_frames(
            images[keyframe],
            image,
            compute_rigid_flow(lens, log_depths[keyframe], structure.compute_relative_pose(keyframe, view))[0],
        )
        for keyframe in weights
    }
    damping = np.diag([1, 1, 1, *[np.exp(-2 * log_depths[before].mean())] * 3])
    for _ in range(3):
        terms = [
            np.sqrt(weights[keyframe])
            * linearise_link(structure, keyframe, structure.compute_relative_pose(keyframe, view), links[keyframe]).rows
            for keyframe in weights
        ]
        rows = np.concatenate(terms, 2)[:, :2].reshape(len(terms[0]), -1)
        jacobian = rows[:EXPOSURE]
        view = twists_to_matrices(np.linalg.solve(jacobian @ jacobian.T + damping, jacobian @ rows[RESIDUAL])) @ view
    return view, weights
