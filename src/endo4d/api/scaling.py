"""Scale a run to millimetres by a tool's known width (`--tool-width`), for the public functions that give lengths."""

from typing import TYPE_CHECKING

from endo4d.api.monitor import warn
from endo4d.api.run import Run, fitted_of
from endo4d.data.source import SourceSpec
from endo4d.runs.fitted import FittedRun

if TYPE_CHECKING:  # a command without that flag does not wait for the readers of footage
    from endo4d.measurement.tools.choices import PerTool
    from endo4d.measurement.tools.instruments import Instruments


def open_instruments(
    run: Run, width: "PerTool | None", contact: "PerTool | None", source: SourceSpec | None
) -> "Instruments":
    """Return the tools that the run's footage shows, which is read only when they are first asked for.

    `width` is a shaft's diameter in millimetres, and `contact` a frame in which a tip touches the tissue.
    """
    from endo4d.measurement.tools.choices import ToolChoices
    from endo4d.measurement.tools.instruments import Instruments

    instruments = Instruments(fitted_of(run), ToolChoices.parse(width, contact), source)
    if width is not None and instruments.run.has_scale and not instruments.is_stereo:
        warn("the run's depth is in millimetres already, so --tool-width only places the tools, and checks nothing")
    return instruments


def scale_run(run: Run, width: "PerTool | None", contact: "PerTool | None", source: SourceSpec | None) -> FittedRun:
    """Return the run in the millimetres that its tools give, or as it is if neither a width nor a contact is given."""
    if width is None and contact is None:
        return fitted_of(run)
    return open_instruments(run, width, contact, source).scaled_run
