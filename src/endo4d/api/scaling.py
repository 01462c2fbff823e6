"""Applying `--tool-width` to a run, for every public function that gives lengths."""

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
    """Return the run's instruments. Nothing is read until they are asked for."""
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
