"""Many training pictures from few frames: new views, pasted and drawn tools, other light, smoke and borders."""

from collections import Counter

import cv2
import numpy as np
from frames import TISSUE, TOOL, UNCLEAR, WITH_TRUTH, WITHOUT_TOOLS, Labelled

Random = np.random.Generator
Picture = tuple[np.ndarray, np.ndarray]
"""Colour as float32 from 0 to 1, and its labels."""
_SHAFTS = (
    (0.07, 0.07, 0.08),
    (0.2, 0.21, 0.23),
    (0.42, 0.46, 0.52),
    (0.6, 0.6, 0.6),
    (0.9, 0.9, 0.88),
    (0.75, 0.65, 0.45),
)


class Augmenter:
    """Draws pictures of one size. A recording counts by the root of its frames, and by less if it has no tools."""

    def __init__(self, frames: list[Labelled], size: tuple[int, int], seed: int) -> None:
        self._frames, self._size, self._random = frames, size, np.random.default_rng(seed)
        counts = Counter(each.recording for each in frames)
        kinds = (
            dict.fromkeys(WITHOUT_TOOLS, 0.35) | dict.fromkeys(WITH_TRUTH[:2], 1.6) | dict.fromkeys(WITH_TRUTH[2:], 0.6)
        )
        self._weights = np.array([kinds.get(each.recording, 1) * counts[each.recording] ** -0.5 for each in frames])
        self._has_tools = np.array([(each.labels == TOOL).any() for each in frames])

    def draw(self) -> tuple[np.ndarray, np.ndarray, set[str]]:
        """Return a picture as uint8, its labels, and the recordings that it shows something of."""
        random, base = self._random, self._pick(self._weights)
        (color, labels), used = _view(base, self._size, random), {base.recording}
        if random.random() < (0.25 if labels.any() else 0.4):
            donor = self._pick(self._weights * self._has_tools)
            pasted, where = _view(donor, self._size, random)
            color, labels = _paste(color, labels, _tint(pasted, random, 0.12), where == TOOL, random)
            used.add(donor.recording)
        if random.random() < 0.25:
            color, labels = _paste(color, labels, *_draw_tool(color, random), random)
        color, labels = _frame(*_degrade(color, labels, random), random)
        return np.rint(255 * color.clip(0, 1)).astype(np.uint8), labels, used

    def _pick(self, weights: np.ndarray) -> Labelled:
        return self._frames[self._random.choice(len(weights), p=weights / weights.sum())]


def smooth_noise(size: tuple[int, int], cells: int, random: Random) -> np.ndarray:
    """Return noise of about unit size that changes over one in `cells` of the picture."""
    return cv2.resize(random.standard_normal((cells, cells), np.float32), size, interpolation=cv2.INTER_CUBIC)


def _view(frame: Labelled, size: tuple[int, int], random: Random) -> Picture:
    inner = np.s_[6:-6, 12:-12]  # mirrored, a thin black border would look like a tool
    frame = Labelled(frame.recording, frame.color[inner], frame.labels[inner])
    turn = (
        random.uniform(-np.pi, np.pi) if random.random() < 0.5 else random.normal(0, 0.1) + np.pi * random.integers(2)
    )
    scale = np.exp(random.uniform(-0.45, 0.2) + random.normal(0, 0.1, 2)) * frame.color.shape[1] / size[0]
    linear = (
        np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * scale * (random.choice([-1, 1]), 1)
    )
    centre = np.array(frame.labels.shape[::-1]) * (0.5 + random.normal(0, 0.08, 2))
    matrix = np.column_stack([linear, centre - linear @ size / 2])
    color, labels = (
        cv2.warpAffine(image, matrix, size, flags=how | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REFLECT)
        for image, how in ((frame.color, cv2.INTER_LINEAR), (frame.labels, cv2.INTER_NEAREST))
    )
    return color / np.float32(255), labels


def _tint(color: np.ndarray, random: Random, spread: float) -> np.ndarray:
    """Change the white balance, the saturation and the exposure."""
    saturation = np.exp(random.normal(-0.05, 2.5 * spread))
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.55, 0.15])
    return cv2.transform(color, np.exp(random.normal(0, spread, (3, 1)) + random.normal(-0.05, 2 * spread)) * mixing)


def _paste(color: np.ndarray, labels: np.ndarray, tool: np.ndarray, where: np.ndarray, random: Random) -> Picture:
    alpha = cv2.GaussianBlur(where.astype(np.float32), (0, 0), random.uniform(0.4, 1.3))
    shadow = np.roll(cv2.blur(alpha, (9, 9)), random.integers(-8, 9, 2), (0, 1)) * np.float32(random.uniform(0, 0.6))
    mixed = color * ((1 - shadow) * (1 - alpha))[..., None] + tool * alpha[..., None]
    return mixed, np.where(where, TOOL, labels).astype(np.uint8)


def _draw_tool(color: np.ndarray, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Draw a shaft that comes in from the border, matt or mirroring the tissue, and perhaps its jaws."""
    (height, width), turn = color.shape[:2], random.uniform(0, 2 * np.pi)
    tip, axis = random.uniform(0.15, 0.85, 2) * (width, height), np.array([np.cos(turn), np.sin(turn)])
    x, y = (
        np.arange(width, dtype=np.float32) - float(tip[0]),
        np.arange(height, dtype=np.float32)[:, None] - float(tip[1]),
    )
    (cos, sin), thickness = axis.tolist(), width * float(np.exp(random.uniform(-4, -2.5)))
    along, aside = x * cos + y * sin, y * cos - x * sin
    radius = thickness + along.clip(0) * random.uniform(0, 0.13)
    across = (aside / radius).clip(-1, 1)
    where = (np.abs(aside) < radius) & (along > -0.6 * thickness * np.sqrt(1 - across**2))
    tool = np.float32(_SHAFTS[random.integers(len(_SHAFTS))]) * np.ones_like(color)
    tool[along < random.uniform(-2, 5) * thickness] = _SHAFTS[random.integers(len(_SHAFTS))]
    if random.random() < 0.4:
        mirrored = cv2.remap(color, (0.5 + 0.45 * across) * width, height / 2 + 0.15 * along, cv2.INTER_LINEAR)
        tool = cv2.addWeighted(mirrored, share := random.uniform(0.4, 0.9), tool, 1 - share, 0)
    sheen = random.uniform(0, 0.7) * np.exp(-(((across - random.uniform(-0.5, 0.5)) / random.uniform(0.05, 0.4)) ** 2))
    shading = (0.4 + 0.6 * np.sqrt(1 - across**2)) * (1 + 0.1 * smooth_noise((width, height), 12, random))
    tool, jaws = tool * shading[..., None] + sheen[..., None], np.zeros((height, width), np.uint8)
    length, opening = random.uniform(2, 5) * thickness, random.uniform(0, 0.5)
    for side in (-1, 1) if random.random() < 0.6 else ():
        end = tip - length * np.array([np.cos(turn + side * opening), np.sin(turn + side * opening)])
        cv2.line(
            jaws, np.int32(tip).tolist(), np.int32(end).tolist(), 1, max(round(thickness * random.uniform(0.3, 0.7)), 2)
        )
    on_jaws, share = (jaws > 0) & ~where, random.uniform(0, 0.6)
    tool[on_jaws] = (share * color[on_jaws] + (1 - share) * color[on_jaws][:, 1:2]) * random.uniform(0.35, 1.2)
    return tool.astype(np.float32), where | on_jaws


def _degrade(color: np.ndarray, labels: np.ndarray, random: Random) -> Picture:
    size = color.shape[1], color.shape[0]
    color = _tint(color, random, 0.1) * np.exp(random.uniform(0, 0.35) * smooth_noise(size, 3, random))[..., None]
    if random.random() < 0.15:
        smoke = (random.uniform(0.1, 0.5) + 0.12 * smooth_noise(size, 4, random)).clip(0, 0.8)[..., None]
        color = color * (1 - smoke) + random.uniform(0.4, 0.85) * smoke
    if random.random() < 0.25:
        color = cv2.GaussianBlur(color, (0, 0), random.uniform(0.3, 1.6), sigmaY=random.uniform(0.3, 1.6))
    return cv2.pow(color.clip(0, 1), float(np.exp(random.normal(0, 0.2)))), labels


def _frame(color: np.ndarray, labels: np.ndarray, random: Random) -> Picture:
    """Add what a recorder adds: black round a circular view, a black bar, or a caption."""
    (height, width), dark, labels = labels.shape, np.zeros(labels.shape, np.uint8), labels.copy()
    if random.random() < 0.15:
        axes = np.int32(random.uniform(0.4, 0.65, 2) * (width, height)).tolist()
        dark = 1 - cv2.ellipse(dark, (width // 2, height // 2), axes, 0, 0, 360, 1, -1)
    if random.random() < 0.12:
        dark[:, : random.integers(width // 6)] = dark[:, width - random.integers(width // 6) :] = 1
        dark[height - random.integers(height // 10) :] = 1
    color[dark > 0], labels[dark > 0] = random.uniform(0, 0.07), TISSUE
    if random.random() < 0.1:
        place, text = np.int32(random.uniform(0, 1, 2) * (width, height)).tolist(), np.zeros_like(dark)
        cv2.putText(
            text, f"REC {random.integers(9999)}", place, cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.3, 0.6), 255
        )
        color[text > 127], labels[text > 0] = 1, UNCLEAR
    return color, labels
