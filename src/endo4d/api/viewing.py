"""The public `Viewer`, which wraps the server in `endo4d.viewer`."""

from typing import Self

from endo4d.api.monitor import note, warn
from endo4d.api.run import Run, warn_if_unfinished
from endo4d.api.scaling import open_instruments
from endo4d.data.source import SourceSpec
from endo4d.export.drawn_meshes import DrawnMeshes
from endo4d.export.tools import DrawnTools
from endo4d.measurement.solid.anatomy import Anatomy, Files
from endo4d.measurement.tools.choices import PerTool
from endo4d.viewer.server import DEFAULT_PORT, LOOPBACK, ViewerServer


class Viewer:
    """The server of `endo4d view`. It serves at `url` from a background thread until it is closed.

    On any address but loopback, `url` holds a random token, without which nothing is served.
    """

    def __init__(self, host: str = LOOPBACK, port: int = DEFAULT_PORT) -> None:
        self._server = ViewerServer(host, port)
        self.url = self._server.url
        if not self._server.is_local:
            warn("anyone who has the viewer's address, with its token, can see the footage, which is not encrypted")

    def show(
        self,
        run: Run,
        source: SourceSpec | None = None,
        *,
        tool_width: PerTool | None = None,
        contact: PerTool | None = None,
        draw_tools: bool = False,
        mesh: Files | None = None,
        landmarks: Files | None = None,
    ) -> None:
        """Show a run, and keep up with it if it is still being fitted. Give `source` if the clip has moved.

        If the source cannot be read, it warns and shows the model alone. `tool_width` and `contact` are as for `track`,
        and `mesh` and `landmarks` as for `export_as`.
        """
        instruments = open_instruments(run, tool_width, contact, source)
        fitted = instruments.scaled_run
        tools = DrawnTools.of(instruments, fitted.frames) if draw_tools else None
        anatomy = Anatomy.read(fitted, mesh, landmarks) if mesh or landmarks else None
        if anatomy and anatomy.registration:
            note(f"Registered: {anatomy.registration}")
        warn_if_unfinished(run)
        for message in self._server.show(fitted, source, tools=tools, meshes=DrawnMeshes(anatomy) if anatomy else None):
            warn(message)
        if not run.finished:
            self._server.follow(run.folder, source, fitted.backend)

    def close(self) -> None:
        """Stop serving. Open tabs keep the last picture, and say that the viewer has closed."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def server_of(viewer: Viewer) -> ViewerServer:
    """Return the server inside a public `Viewer`, on which a fit shows itself."""
    return viewer._server
