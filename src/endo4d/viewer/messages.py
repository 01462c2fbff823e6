"""What a tab's page sends to the viewer. `client/viewer.js` writes these."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Layer = Literal["colour", "depth", "normal", "displacement", "strain", "evidence"]
Pane = Literal["model", "source"]
Measure = Literal["distance", "length", "region"]
Shares = tuple[float, float]
"""A place in a pane, as shares of its width and height."""
_Side = Annotated[int, Field(ge=1, le=20_000)]


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ViewState(_Message):
    """All that a picture and its readings depend on, besides the picked points."""

    type: Literal["view"]
    frame: float
    layer: Layer
    panes: tuple[Pane, ...]
    canvas: tuple[_Side, _Side]
    """The size of one pane, in CSS pixels."""
    pose: Annotated[tuple[float, ...], Field(min_length=16, max_length=16)]
    """The eye in the endoscope's axes, row by row, in units of the tissue's distance."""
    reference: float | None
    what: Measure
    is_marked: bool
    """Whether tissue that was never seen is greyed."""
    shows_tools: bool
    shows_meshes: bool
    shows_masks: bool


class Receipt(_Message):
    """The page has shown the picture with this number."""

    type: Literal["shown"]
    picture: int


class Gesture(_Message):
    """A tap, a drag of a marker or a stroke, on the picture with this number."""

    type: Literal["point", "tool", "tissue", "move", "line", "region"]
    picture: int
    pane: Pane
    places: Annotated[list[Shares], Field(min_length=1, max_length=10_000)]
    name: str = ""
    """Of the point that is moved."""


class Command(_Message):
    """A button was pressed."""

    type: Literal["undo", "clear", "group", "remove", "remove click", "load", "download"]
    name: str = ""
    """Of the point that is removed, or the file that is loaded."""
    content: str = ""
    """That file's bytes, in base64."""


MESSAGES: TypeAdapter[ViewState | Receipt | Gesture | Command] = TypeAdapter(
    Annotated[ViewState | Receipt | Gesture | Command, Field(discriminator="type")]
)
