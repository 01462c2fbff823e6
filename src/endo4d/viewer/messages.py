"""The websocket messages that a page sends to the viewer. `client/viewer.js` writes them, and `Tab` reads them."""

from typing import Annotated, Literal

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, TypeAdapter

Layer = Literal["colour", "depth", "normal", "displacement", "strain", "evidence"]
Pane = Literal["model", "source"]
Measure = Literal["distance", "length", "region"]
PanePosition = tuple[float, float]
"""A position in a pane, as fractions of its width and height."""
_Side = Annotated[int, Field(ge=1, le=20_000)]


class _Message(BaseModel):
    """The base of all messages, which are immutable and hold only finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class ViewState(_Message):
    """Everything that a picture and its readings depend on, apart from the picked points."""

    type: Literal["view"]
    frame: float
    layer: Layer
    panes: tuple[Pane, ...]
    canvas: tuple[_Side, _Side]
    """The size of one pane, in CSS pixels."""
    pose: Annotated[tuple[float, ...], Field(min_length=16, max_length=16)]
    """The viewpoint's 4x4 pose in the endoscope's axes, row by row, in units of the distance to the tissue."""
    reference: float | None
    """The frame from which changes are measured; None for the first frame of the shot."""
    what: Measure
    """The quantity to measure."""
    is_marked: bool
    """Whether tissue that was never seen is greyed."""
    shows_tools: bool
    shows_meshes: bool
    shows_masks: bool


class Receipt(_Message):
    """An acknowledgement that the page has shown the picture with this number."""

    type: Literal["shown"]
    picture: int


class Gesture(_Message):
    """A tap, a drag of a marker or a stroke, on the picture with this number."""

    type: Literal["point", "tool", "tissue", "move", "line", "region"]
    picture: int
    pane: Pane
    places: Annotated[list[PanePosition], Field(min_length=1, max_length=10_000)]
    """The pointer's path. The last position is where the gesture ended."""
    name: str = ""
    """The name of the point that is dragged."""


class Command(_Message):
    """A press of a button."""

    type: Literal["undo", "clear", "group", "remove", "remove click", "load", "download"]
    name: str = ""
    """The name of the point or click to remove, or of the file to load."""
    content: Base64Bytes = b""
    """The bytes of the file to load, which arrive in base64."""


MESSAGES: TypeAdapter[ViewState | Receipt | Gesture | Command] = TypeAdapter(
    Annotated[ViewState | Receipt | Gesture | Command, Field(discriminator="type")]
)
