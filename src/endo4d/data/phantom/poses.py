"""The poses of the phantom's endoscope, and of the second camera that tests the shape from one side."""

import math

import numpy as np
from jaxtyping import Float

from endo4d.data.phantom.surface import DISTANCE_MM

SECOND_VIEW_DEGREES = 17.0


def compute_endoscope_pose(travelled_mm: float) -> Float[np.ndarray, "4 4"]:
    """Return the pose (world from camera) after this much travel.

    The path starts at the identity and is a figure of eight, so any length of travel stays over the tissue.
    """
    angles = np.linspace(0, math.tau, 2049)
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(_trace_figure_of_eight(angles), axis=0), axis=1).cumsum()])
    position = _trace_figure_of_eight(np.interp(travelled_mm % lengths[-1], lengths, angles))
    # Turning part of the way back towards the middle gives rotation, and still brings new tissue into view.
    forward = np.array([0, 0, 2.5 * DISTANCE_MM]) - position
    forward /= np.linalg.norm(forward)
    right = np.cross([0.004 * position[0], 1, 0], forward)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, position], axis=1)
    return pose


def compute_second_pose(endoscope: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "4 4"]:
    """Return the endoscope's pose orbited about the tissue that it looks at, to the side away from the tool."""
    cos, sin = math.cos(math.radians(SECOND_VIEW_DEGREES)), math.sin(math.radians(SECOND_VIEW_DEGREES))
    orbit = [[cos, 0, sin, -DISTANCE_MM * sin], [0, 1, 0, 0], [-sin, 0, cos, DISTANCE_MM * (1 - cos)], [0, 0, 0, 1]]
    return endoscope @ np.array(orbit)


def _trace_figure_of_eight(angle: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 3"]:
    return np.stack([16 * np.sin(angle), 9 * np.sin(2 * angle), 2.5 * (np.cos(angle) - 1)], axis=-1)
