"""The library leaves its caller's process as it was, in threads and in a forked child."""

import os
import subprocess
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import cv2
import matplotlib
import pytest
from fits import fit_tiny, model_of
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import endo4d
from endo4d.backends.threads import limit_opencv_threads
from endo4d.data.decode import _silence_decoders
from endo4d.data.phantom import Phantom
from endo4d.measurement.plot import _override_style
from endo4d.overrides import override_attribute, override_environment

OWNER = SimpleNamespace(value="first")
BLOCKS = [
    _silence_decoders,
    limit_opencv_threads,
    lambda: _override_style({"font.size": 8}),
    lambda: override_attribute(OWNER, "value", "changed"),
    lambda: override_environment(ENDO4D_TEST="changed"),
]
START = """
import faulthandler, os, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import cv2, matplotlib, torch
def fit(name):
    import endo4d
    out = f"{sys.argv[2]}/{name}"
    run = endo4d.fit_clip(sys.argv[1], out, steps=4, device="cpu", pose_axes="opencv", depth_scale=1)
    endo4d.measure(run, [(9, 9), (20, 20)], 0, what="distance", out=out + ".csv")
"""


def settings():
    rc = {key: matplotlib.rcParams[key] for key in ("font.size", "text.parse_math")}
    return warnings.filters[:], rc, cv2.utils.logging.getLogLevel(), cv2.getNumThreads(), OWNER.value, {**os.environ}


@given(st.permutations(range(2 * len(BLOCKS))))
def test_blocks_may_end_in_any_order_as_in_two_threads(order):
    before, stacks = settings(), [ExitStack() for _ in order]
    for stack, block in zip(stacks, 2 * BLOCKS, strict=True):
        stack.enter_context(block())
    assert settings() != before
    for index in order:
        stacks[index].close()
    assert settings() == before


def test_decoding_does_not_silence_other_warnings():
    with pytest.warns(UserWarning, match="mine"), _silence_decoders():
        warnings.warn("mine", stacklevel=1)


def run_with_two_threads(code, source, out):
    command = [sys.executable, "-c", START + code, source, out]
    ended = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.slow
def test_two_fits_in_two_threads_change_no_setting(tiny_source, tmp_path):
    code = """
from endo4d.backends.threads import _counting
import endo4d
def on_a_new_thread():
    with _counting:  # but for the instant in which a fit changes its own count
        return ThreadPoolExecutor(1).submit(torch.get_num_threads).result()
def settings():
    threads = cv2.getNumThreads(), torch.get_num_threads(), on_a_new_thread()
    return warnings.filters[:], dict.copy(matplotlib.rcParams), cv2.utils.logging.getLogLevel(), threads
fit("first")  # libraries add filters as they are imported
before = settings()
def watched(name):
    seen = set()
    with endo4d.monitored(progress=lambda *step: seen.add(on_a_new_thread())):
        fit(name)
    return seen | {torch.get_num_threads()}
with ThreadPoolExecutor(2) as pool:
    counts = list(pool.map(watched, "ab"))
assert settings() == before and counts == [{torch.get_num_threads()}] * 2, counts
"""
    run_with_two_threads(code, tiny_source, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="it needs Linux")
@pytest.mark.parametrize("in_the_parent", ["fit('parent')", ""])
def test_a_fit_in_a_forked_child_finishes(in_the_parent, tiny_source, tmp_path):
    code = f"""
{in_the_parent}
torch.ones(1 << 20).exp().sum()  # starts OpenMP's workers, which a child does not inherit
cv2.GaussianBlur(torch.ones(2000, 2000).numpy(), (9, 9), 0)  # and OpenCV's
if not (child := os.fork()):
    faulthandler.dump_traceback_later(60, exit=True)
    fit("child")
    import endo4d
    endo4d.run_live("phantom", sys.argv[2] + "/live", frames=(0, 2))
    torch.ones(1 << 20).exp().sum()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    run_with_two_threads(code, tiny_source, tmp_path)
    assert (tmp_path / "child/report.html").exists()


def test_a_fit_does_not_depend_on_the_number_of_threads(tmp_path):
    models, clip = [], Phantom(160, 128, frames=12).clip()
    source = endo4d.Clip(clip.color, camera=clip.lens, depth=clip.depth, tissue=clip.tissue, mm_per_unit=1)
    for count in 1, 2:
        with threadpool_limits(count):
            models.append(
                model_of(fit_tiny(source, tmp_path / str(count), steps=4, depth_scale=None, pose_axes=None).folder)
            )
            assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {count}
    assert models[0] == models[1]


@pytest.mark.slow
def test_a_fit_limits_mkl_even_if_openmp_is_limited_already(tmp_path):
    code = """
from threadpoolctl import threadpool_limits
from endo4d.backends.threads import limit_torch_threads
torch.set_num_threads(2), torch.get_num_threads()
with threadpool_limits(1, "openmp"), limit_torch_threads():
    assert "mkl_get_max_threads() : 2" not in torch.__config__.parallel_info()
"""
    run_with_two_threads(code, "", tmp_path)
