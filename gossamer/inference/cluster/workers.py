"""Reaching the workers of a Dask cluster, and running a function on one."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from gossamer import __version__
from gossamer.errors import GossamerError, require_count
from gossamer.progress import show_progress
from gossamer.threads import serial_blas, set_threads, thread_count

if TYPE_CHECKING:
    import dask.distributed

Client: TypeAlias = "dask.distributed.Client"
Result = TypeVar("Result")

_CONNECT_SECONDS = 3
_WORKER_SECONDS = 30


def distributed() -> Any:
    """Return Dask's `distributed`, or say what to install."""
    try:
        import dask.dataframe  # noqa: F401
        import distributed
    except ImportError:
        raise GossamerError(
            "A cluster needs Dask. Install the extra gossamer[dask]: in a checkout, "
            "pip install '.[dask]'."
        ) from None
    return distributed


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Client]:
    """Yield a client of the `scheduler` at an address, or of a new local cluster of `workers`.

    A local cluster is processes on 127.0.0.1 that share the cores, and has no dashboard.
    """
    if (scheduler is None) == (workers is None):
        raise GossamerError("Give either a scheduler's address or a number of workers.")
    dask = distributed()
    with ExitStack() as stack:
        if workers is not None:
            require_count("workers", workers)
            cluster = dask.LocalCluster(
                n_workers=workers,
                threads_per_worker=max(thread_count() // workers, 1),
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # else it takes port 8787
                memory_limit=0,  # an actor cannot spill, and a fit checks its memory itself
                silence_logs=logging.ERROR,
            )
            client = dask.Client(stack.enter_context(cluster), direct_to_workers=True)
        else:
            try:
                client = dask.Client(scheduler, timeout=_CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise GossamerError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        yield stack.enter_context(client)


def workers_of(client: Client) -> list[str]:
    """Return the workers' addresses, once there is at least one and all run this version."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        workers = sorted(client.nthreads())
        _require_one_version(client)
        return workers
    except TimeoutError:
        raise GossamerError(f"The cluster had no worker for {_WORKER_SECONDS} seconds.") from None
    except (OSError, RuntimeError) as error:
        raise GossamerError(f"The Dask scheduler cannot be reached: {error}") from None


def _require_one_version(client: Client) -> None:
    """Refuse other versions: tasks name their code, so each machine would run its own."""

    # Being nested, this is sent as code, and so runs where Gossamer is old or absent. Dask's own
    # `get_versions` reads the installed metadata, which need not be that of the running code.
    def running() -> str:
        try:
            import gossamer
        except ImportError:
            return "none"
        return gossamer.__version__

    found = {"the scheduler": client.run_on_scheduler(running)}
    for address, version in sorted(client.run(running, on_error="ignore").items()):
        found[f"the worker {address}"] = version
    others = [f"{name} has {version}" for name, version in found.items() if version != __version__]
    if others:
        more = f", and {len(others) - 3} more differ" if len(others) > 3 else ""
        raise GossamerError(
            f"This is Gossamer {__version__}, but {', '.join(others[:3])}{more}. Install the same "
            "version on every machine, and restart the scheduler and the workers."
        )


def on_worker(client_pid: int, work: Callable[..., Result], *arguments: object) -> Result:
    """Run `work` on a worker's own threads, and quietly."""
    if os.getpid() != client_pid:
        set_threads(distributed().get_worker().state.nthreads)
        show_progress(False)
    with serial_blas():
        return work(*arguments)
