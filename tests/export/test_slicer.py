"""How 3D Slicer draws the points that are sent by OpenIGTLink."""

import socket
from contextlib import closing
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from endo4d.export.igtl import IgtlSender

pyigtl = pytest.importorskip("pyigtl")
LOOKS = {"seen": (0, 255, 0), "hidden": (255, 160, 0), "outside": None}


def received_points(states):
    places = np.ones((len(states), 3))
    answer = SimpleNamespace(frame=0, unit="mm", fault="", camera=SimpleNamespace(world_from_camera=np.eye(4)))
    vars(answer).update(names=list(states), state=np.array(states), positions=places, position_errors=places)
    with socket.create_server(("127.0.0.1", 0)) as server:
        with closing(IgtlSender(f"igtl://127.0.0.1:{server.getsockname()[1]}", depth=False)) as sender:
            sender.send(answer)
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            while (header := pyigtl.MessageBase.parse_header(stream.read(58)))["message_type"] != "POINT":
                stream.read(header["body_size"])
            (message := pyigtl.PointMessage()).unpack(header, stream.read(header["body_size"]))
    return message


@pytest.mark.parametrize("states", list(permutations(LOOKS)), ids="-".join)
def test_each_state_has_its_own_look_in_any_order(states):
    """SlicerOpenIGTLink keeps the first colour in the group "Unselected", and the first outside it."""
    message, first_colors = received_points(states), {}
    for state, group, (*color, alpha) in zip(states, message.groups, message.rgba_colors, strict=True):
        drawn = first_colors.setdefault(group == "Unselected", tuple(color))
        assert (drawn if alpha else None) == LOOKS[state]
    assert message.owners == list(states)
