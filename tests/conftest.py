import os
from pathlib import Path

import pytest
from browser import CHROMIUM, chromium
from fits import fit_tiny
from hypothesis import settings

from endo4d import fit_clip
from endo4d.backends.choice import BACKENDS
from endo4d.backends.cuda import gpu_is_there
from endo4d.cli.main import main
from endo4d.data.layouts.endonerf import write_endonerf
from endo4d.data.phantom import Phantom
from endo4d.errors import Unavailable
from endo4d.estimate import networks
from endo4d.estimate.masks import detector
from endo4d.evaluation import perceptual

if not gpu_is_there():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

TRUTH = Phantom(160, 128, frames=25, seed=7)
"""No preset was tuned on its seed."""

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def no_hub():
    raise Unavailable("cannot be downloaded (this test has no hub)", "give --tool-model a folder")


@pytest.fixture(autouse=True)
def without_the_models_extra(request, monkeypatch):
    """No test reaches for the hub unless it is marked."""
    if not request.node.get_closest_marker("models"):
        monkeypatch.setattr(networks, "find_spec", lambda name: None)
        monkeypatch.setattr(detector, "fetch_backbone", no_hub)
        monkeypatch.setattr(perceptual, "find_spec", lambda name: None)


@pytest.fixture
def backbone():
    """The folder of DINOv2's weights, for a test that is marked `models`."""
    try:
        return detector.fetch_backbone().parent
    except Unavailable as error:
        pytest.skip(f"DINOv2 {error.args[0]}")


@pytest.fixture(params=list(BACKENDS) if gpu_is_there() else ["cpu", "triton"], ids=lambda name: f"on_{name}")
def backend(request):
    """Each one that runs here. Without a GPU, Triton runs in its interpreter."""
    try:
        return BACKENDS[request.param].start()
    except Unavailable as error:
        pytest.skip(error.args[0])


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("endo4d.pipeline.doctor.user_cache_path", lambda name: tmp_path_factory.getbasetemp() / name)


@pytest.fixture
def endo4d(capsys):
    """The command line. It returns what was printed, and keeps the warnings in `.err`."""

    def run(*arguments, fails=None):
        status = main([str(argument) for argument in arguments])
        out, run.err = capsys.readouterr()
        assert (status != 0) == bool(fails), run.err
        if fails:
            assert fails in run.err and len(run.err.splitlines()) == 1, run.err
        return out

    return run


@pytest.fixture
def endo4d_command(endo4d):
    """For a file that imports the package too."""
    return endo4d


@pytest.fixture(scope="session")
def real_data():
    """The folder of real footage beside the checkout; it is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real footage beside the checkout")
    return folder


@pytest.fixture(scope="session")
def tiny_clip():
    return Phantom(53, 41, frames=11, camera_travel=3, principal_offset=(2.5, -1)).clip()


@pytest.fixture(scope="session")
def tiny_source(tiny_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "clip"
    write_endonerf(tiny_clip, folder)
    return folder


@pytest.fixture(scope="session")
def tiny_run(tiny_source, tmp_path_factory):
    """Read it; don't change it."""
    return fit_tiny(tiny_source, tmp_path_factory.mktemp("fitted") / "run", steps=200)


@pytest.fixture(scope="session")
def truth_run(tmp_path_factory):
    """`default`, as it is, on `TRUTH`. Read it; don't change it."""
    folder = tmp_path_factory.mktemp("truth")
    write_endonerf(TRUTH.clip(), folder / "clip")
    return fit_clip(folder / "clip", folder / "default", holdout=8, depth_scale=1, report=False)


@pytest.fixture(scope="session")
def blocked_run(tmp_path_factory):
    """A tool that never moves hides rows 20 to 60 from column 50 on. Read it; don't change it."""
    clip = Phantom(96, 80, frames=8, seed=2).clip()
    clip.tissue[:, 20:60, 50:] = False
    write_endonerf(clip, (folder := tmp_path_factory.mktemp("blocked")) / "clip")
    return fit_tiny(folder / "clip", folder / "run")


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("there is no Chromium")
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 960, "height": 720})
