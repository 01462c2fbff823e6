"""Properties of compilation itself, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from locations import TESTS

import endo4d


def python(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays(tmp_path):
    """The kernel tests again, with every scalar and vector access checked."""
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "3", "NUMBA_OPT": "1"}
    overrun = (
        "import numba, numpy, pytest; from endo4d.backends.cpu.simd.memory import load;"
        "from endo4d.backends.cpu.simd.vector import sum_lanes;"
        "pytest.raises(IndexError, numba.njit(lambda array: sum_lanes(load(array, 1))), numpy.zeros(16, 'f'))"
    )
    python("-c", overrun, **checked)
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "not on_triton and not on_gsplat",
        *sorted(TESTS.glob("backends/test_*_kernels.py")),
        **checked,
    )


@pytest.mark.slow
def test_kernels_are_cached_when_the_package_is_not_writable(tmp_path):
    package = shutil.copytree(
        Path(endo4d.__file__).parent, tmp_path / "endo4d", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "backends/cpu/__pycache__").touch()  # a file in the way stops root too, which permissions do not
    code = (
        "import torch; from endo4d.train.optimiser import Optimiser;"
        "from endo4d.backends.cpu.optimiser import _adam;"
        "Optimiser().adam('x', torch.ones(3), torch.ones(3), 0.1);"
        "print(len(_adam.stats.cache_hits), _adam.stats.cache_path)"
    )
    homes = {
        "PYTHONPATH": str(tmp_path),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "NUMBA_CACHE_DIR": "",
    }
    (first, _), (second, path) = (python("-c", code, **homes).split(maxsplit=1) for _ in range(2))
    assert (first, second) == ("0", "1")
    assert path.startswith(str(tmp_path)) and not path.startswith(str(package))
