"""The mask stage: choose a tool estimator, run it, and remove the tools from a clip's tissue masks.

`estimate/stages.py` calls it with the training frames of a clip that came without masks.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from endo4d.data.clip import DecodedClip
from endo4d.data.options import ReadOptions
from endo4d.errors import Endo4dError, Unavailable
from endo4d.estimate.context import Context
from endo4d.estimate.masks.options import TOOLS
from endo4d.estimate.masks.protocol import FoundTools, MaskEstimator
from endo4d.estimate.masks.sam import DEFAULT_SAM_MODEL
from endo4d.estimate.masks.tools import find_tools, find_tools_roughly
from endo4d.estimate.supplied import make_frame, to_checked_array
from endo4d.progress import StageProgress

MASK_ESTIMATORS: dict[str, MaskEstimator] = {"learned": find_tools, "sam": find_tools, "classical": find_tools_roughly}
"""The estimators that `--tools` can name. "classical" is a small bundled network, and needs no download."""
NO_TOOLS = "none"
"""The value of `--tools` that turns tool segmentation off."""


def check_model_folders(options: ReadOptions) -> None:
    """Raise if `--tool-model` or `--sam-model` is not a folder with a model. Other names would be sought on the hub."""
    options.check_tool_model()
    if (folder := options.sam_model) and not (Path(folder) / "config.json").is_file():
        cause = "has no config.json" if Path(folder).is_dir() else "is not a folder"
        raise Endo4dError(
            f"--sam-model {folder}", cause, f"give a copy of {DEFAULT_SAM_MODEL}: config.json and model.safetensors"
        )


def should_find_tools(clip: DecodedClip, options: ReadOptions) -> bool:
    """Return whether tools are to be segmented in a clip that has no masks."""
    is_default = not clip.rigid and min(clip.tissue.shape[1:]) >= TOOLS.min_side_px
    return options.tools != NO_TOOLS and (is_default or has_tool_flags(options))


def has_tool_flags(options: ReadOptions) -> bool:
    """Return whether the user gave any flag that says how to find tools."""
    return bool(options.tools or options.tool_points or options.sam_model or options.tool_model)


def mask_tools(clip: DecodedClip, context: Context, done: StageProgress) -> DecodedClip:
    """Return the clip with tools removed from its tissue masks.

    `clip` must hold training frames only, and its masks must so far exclude only what is outside the field of view.
    """
    options, is_supplied = context.options, context.supplied.masks is not None
    if not (is_supplied or should_find_tools(clip, options)):
        return clip.with_notes(masks="none: tools are not looked for")
    try:
        found = (_collect_supplied_tools if is_supplied else MASK_ESTIMATORS[options.tools or "learned"])(
            clip, context, done
        )
    except Unavailable as error:
        raise Endo4dError(f"--tools {options.tools}", error.cause, error.remedy) from error
    clip = replace(clip, provenance=replace(clip.provenance, tools_are_rough=found.is_rough))
    fraction = (found.tools & clip.tissue).sum() / clip.tissue.sum()
    about = f"{found.about}; tools cover {fraction:.1%} of the view"
    return replace(clip, tissue=clip.tissue & ~found.tools).with_notes(*filter(None, [found.warning]), masks=about)


def _collect_supplied_tools(clip: DecodedClip, context: Context, done: StageProgress) -> FoundTools:
    """Return the tools according to the caller's `masks=` function."""
    assert context.supplied.masks is not None
    tools = np.empty(clip.tissue.shape, bool)
    for index in range(len(clip)):
        tissue = to_checked_array("masks", context.supplied.masks(make_frame(clip, index)), tools.shape[1:])
        if tissue.dtype != bool:
            raise Endo4dError("masks", f"gave {tissue.dtype} values", "give True on tissue and False on tools")
        tools[index] = ~tissue
        done(index + 1, len(clip))
    return FoundTools(tools, "from the caller's function")
