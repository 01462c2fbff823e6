"""The refiner: a small network that outlines the tools in every frame, with or without a rough map of them.

It ships in the package, and OpenCV runs it, so it needs neither a download nor PyTorch. `training/` has its source.
"""

from importlib.resources import files

import cv2
import numpy as np
from jaxtyping import Float32

from endo4d.errors import Unavailable
from endo4d.imaging.legends import RgbImage

REFINER_INPUT_SIZE = 256, 192
"""The width and height to which every frame is resized for the network."""
PROBABILITY_MAP_SIZE = 128, 96
"""The width and height of the network's output."""
ToolProbabilities = Float32[np.ndarray, "96 128"]
"""The probability of a tool at each pixel, at `PROBABILITY_MAP_SIZE`."""


class Refiner:
    """The refiner network. Only one thread may use an instance at a time."""

    def __init__(self) -> None:
        weights = files(__package__).joinpath("weights", "refiner.onnx").read_bytes()
        self._network = cv2.dnn.readNetFromONNX(np.frombuffer(weights, np.uint8))

    def outline(self, color: RgbImage, prior: ToolProbabilities | None) -> ToolProbabilities:
        """Return the tool probabilities of `color`, which is at `REFINER_INPUT_SIZE`, given a rough `prior` or none."""
        inputs = np.zeros((1, 4, *REFINER_INPUT_SIZE[::-1]), np.float32)
        inputs[0, :3] = color.transpose(2, 0, 1) / np.float32(127.5) - 1
        if prior is not None:
            inputs[0, 3] = cv2.resize(2 * prior - 1, REFINER_INPUT_SIZE)
        self._network.setInput(inputs)
        return 0.5 + 0.5 * np.tanh(0.5 * self._network.forward()[0, 0])


def explain_fallback(error: Unavailable) -> str:
    """Return the warning for when the refiner must find the tools alone."""
    outcome = "a small network finds the tools alone, and some may be in the model"
    return f"DINOv2 {error.cause}, so {outcome}; {error.remedy}"
