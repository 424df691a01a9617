import os
import pickle
from importlib import import_module
from unittest import mock

import pytest

import gossamer as gs
from tests.builders import shorten_blend, shorten_chains


def in_this_process(*job):
    function, *arguments = pickle.loads(pickle.dumps(job))
    return function(*arguments)


def threaded_cluster(workers):
    distributed = pytest.importorskip("distributed")
    return distributed.Client(
        n_workers=workers, processes=False, threads_per_worker=1, dashboard_address=None
    )


@pytest.fixture(scope="session")
def run_quickly():
    """Run a script's quick mode here, since starting Python would take most of its time."""

    def run(script, *arguments):
        module = import_module(f"experiments.{script}")
        with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
            patch.setattr("sys.argv", [script, "--quick", *map(str, arguments)])
            patch.setattr(module, "in_fresh_process", in_this_process, raising=False)
            patch.setattr(gs, "connect", threaded_cluster, raising=False)
            shorten_chains(patch)
            shorten_blend(patch)
            try:
                module.main()
            finally:
                gs.set_threads(None)
                gs.show_progress(True)

    return run
