"""Where the endoscope and the second camera stand."""

import math

import numpy as np
from jaxtyping import Float

from endo4d.data.phantom.surface import DISTANCE_MM

SECOND_VIEW_DEGREES = 17.0


def endoscope_pose(travelled_mm: float) -> Float[np.ndarray, "4 4"]:
    """From identity along a figure of eight, which keeps any length of travel over the tissue."""
    turns = np.linspace(0, math.tau, 2049)
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(_figure_of_eight(turns), axis=0), axis=1).cumsum()])
    position = _figure_of_eight(np.interp(travelled_mm % lengths[-1], lengths, turns))
    # Turning part of the way back towards the middle gives rotation, and still brings new tissue into view.
    forward = np.array([0, 0, 2.5 * DISTANCE_MM]) - position
    forward /= np.linalg.norm(forward)
    right = np.cross([0.004 * position[0], 1, 0], forward)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.stack([right, np.cross(forward, right), forward, position], axis=1)
    return pose


def second_pose(endoscope: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "4 4"]:
    """Swung round the tissue that the endoscope looks at, to the side away from the tool."""
    cos, sin = math.cos(math.radians(SECOND_VIEW_DEGREES)), math.sin(math.radians(SECOND_VIEW_DEGREES))
    swing = [[cos, 0, sin, -DISTANCE_MM * sin], [0, 1, 0, 0], [-sin, 0, cos, DISTANCE_MM * (1 - cos)], [0, 0, 0, 1]]
    return endoscope @ np.array(swing)


def _figure_of_eight(turn: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 3"]:
    return np.stack([16 * np.sin(turn), 9 * np.sin(2 * turn), 2.5 * (np.cos(turn) - 1)], axis=-1)
