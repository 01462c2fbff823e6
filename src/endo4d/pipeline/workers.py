"""Runs the jobs of `running.py`, either in this process or as tasks on a Ray cluster.

A worker imports this file before it knows how many cores it has, so nothing here imports the kernels.
"""

import logging
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from endo4d.errors import Endo4dError
from endo4d.overrides import override_attribute, override_environment
from endo4d.pipeline.options import PIPELINE

LOCAL = "local"
"""The address that asks for a private Ray instance on this machine."""


class Workers:
    """Runs jobs in this process, one after another."""

    remote = False

    def each(
        self, work: Callable[..., Any], jobs: Sequence[Any], *, gpu: bool = False, local: Sequence[dict[str, Any]] = ()
    ) -> Iterator[tuple[int, Any]]:
        """Call `work` on each job, and yield the job's index with its result or its exception, as each ends.

        `local` holds further keyword arguments for each job, such as callbacks, which remote workers do not get.
        """
        for index, job in enumerate(jobs):
            try:
                yield index, work(job, **(local[index] if local else {}))
            except Exception as error:  # the other jobs go on
                yield index, error


class _Cluster(Workers):
    """Runs jobs as Ray tasks, with one GPU each if GPUs are asked for and there are any."""

    remote = True

    def each(
        self, work: Callable[..., Any], jobs: Sequence[Any], *, gpu: bool = False, local: Sequence[dict[str, Any]] = ()
    ) -> Iterator[tuple[int, Any]]:
        import ray

        options = PIPELINE.cluster
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if on_gpus := gpu and any("GPU" in node for node in nodes):
            nodes = [node for node in nodes if "GPU" in node]
        concurrent_jobs = min(len(jobs), sum(node["GPU" if on_gpus else "CPU"] for node in nodes))
        fair_cores = min(
            [sum(node["CPU"] for node in nodes) // max(concurrent_jobs, 1), *(node["CPU"] for node in nodes)]
        )
        cores, memory = (
            int(min(max(fair_cores, 1), options.max_cores_per_job)),
            min([options.job_memory_bytes, *(node.get("memory", 0) for node in nodes)]),
        )
        task = ray.remote(num_cpus=cores, num_gpus=int(on_gpus), memory=memory, max_retries=options.max_retries)(
            _run_task
        )
        name = work.__module__, work.__name__
        unsubmitted, submitted = enumerate(jobs), dict[Any, int]()
        while True:
            # Only a few wait in Ray's queue, which keeps no order; so windows end roughly from the first to the last.
            for index, job in islice(unsubmitted, 2 * max(int(concurrent_jobs), 1) - len(submitted)):
                submitted[task.remote(name, version("endo4d"), cores, [ray.put(job)])] = index
            if not submitted:
                return
            (ended,), _ = ray.wait(list(submitted))
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                cause = f"a job failed ({str(error).strip().splitlines()[-1]})"
                result = Endo4dError(
                    "--ray", cause, "check the workers' memory and that each has endo4d, then --resume"
                )
            yield submitted.pop(ended), result


def _run_task(name: tuple[str, str], driver_version: str, cores: int, boxed: list[Any]) -> Any:
    """Run one job on a Ray worker. `name` is the module and the name of the function to call.

    The job is a reference inside a list, which Ray does not fetch by itself. Unpickling it imports the kernels, which
    read their number of threads, so that number must be set first.
    """
    import ray

    if (worker_version := version("endo4d")) != driver_version:
        return Endo4dError(
            "--ray", f"a worker has endo4d {worker_version}, not {driver_version}", "install one version everywhere"
        )
    if "numba" not in sys.modules:
        os.environ["NUMBA_NUM_THREADS"] = str(cores)
    import_module("cv2").setNumThreads(cores)
    try:
        return getattr(import_module(name[0]), name[1])(ray.get(boxed[0]))
    except (Endo4dError, OSError, MemoryError) as error:
        return error


@contextmanager
def open_workers(address: str | None) -> Iterator[Workers]:
    """Yield the workers at a Ray address. None is this process, and `LOCAL` a private Ray instance on loopback."""
    if address is None:
        yield Workers()
        return
    if not find_spec("ray"):
        raise Endo4dError("--ray", "Ray is not installed", "install endo4d's `ray` extra")
    if not address.strip():  # Ray would take one from the environment
        raise Endo4dError("--ray", "has no address", f"give {LOCAL}, or the cluster's HOST:PORT")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"} | ({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if address == LOCAL else {})
    with ExitStack() as stack:
        stack.enter_context(override_environment(**quiet))
        import ray

        if ray.is_initialized():
            if address != "auto":
                raise Endo4dError(f"--ray {address}", "this program already uses Ray", "give auto to use that cluster")
        else:
            stack.callback(ray.shutdown)
            _connect(address)
        yield _Cluster()


def _connect(address: str) -> None:
    import ray

    options = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if address != LOCAL:
            url = urlsplit(address if "://" in address else f"//{address}")
            if url.port:  # Ray itself would try a dead address for minutes
                socket.create_connection((url.hostname, url.port), PIPELINE.cluster.connect_timeout_s).close()
            ray.init(address, **options)
            return
        # Ray's dashboard process asks cloud metadata addresses where it runs, even with reporting off.
        # No option stops it, so pyproject.toml bounds Ray's version, and a test checks which processes start.
        with (
            override_attribute(
                import_module("ray._private.node").Node, "start_api_server", lambda *args, **options: None
            ),
            override_attribute(import_module("ray._private.ray_constants"), "ENABLE_RAY_CLUSTER", False),
        ):
            ray.init(LOCAL, include_dashboard=False, **options)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause = f"cannot be reached ({str(error).strip().splitlines()[0][:200]})"
        raise Endo4dError(
            f"--ray {address}", cause, "check `ray status`, and that Ray and Python match there"
        ) from error
