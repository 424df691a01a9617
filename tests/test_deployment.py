"""Read-only installs, upgrades, running without the compiler, containers and mixed clusters."""

import math
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import gossamer as gs
from gossamer import limits, memory, threads
from tests.builders import clustered, interactions

ROOT = Path(__file__).parents[1]


def python(script, *arguments, cwd=ROOT, **environment):
    """Run a script, with no cache folder chosen, and return what it prints."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "MPL", "XDG_"))}
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, *map(str, arguments)],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))


@pytest.fixture
def install(tmp_path):
    """A copy of the package, which a script imports when it runs in the folder above."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(gs.__file__).parent, tmp_path / "gossamer", ignore=ignore)


def test_a_read_only_install_with_no_home_fits_and_reports(install, tmp_path):
    # Root ignores permissions, so files stand where the folders would go.
    for folder, _, _ in list(os.walk(install)):
        Path(folder, "__pycache__").touch()
    write(tmp_path, {"home": "", "temporary/empty": ""})
    (tmp_path / "plays.csv").write_text("user,item\nann,a\nann,b\nbo,a\ncy,c\n")
    # Every kernel has to be compiled, so the data is too small for the report to fit a model.
    script = """
import gossamer.cli
print(gossamer.__file__)
assert len(gossamer.Popularity().fit("plays.csv").recommend()) == 5
gossamer.cli.main(["report", "plays.csv", "-o", "report.html"])
"""
    printed = python(script, cwd=tmp_path, HOME=tmp_path / "home", TMPDIR=tmp_path / "temporary")
    assert printed.startswith(str(install))
    assert "image/svg+xml" in (tmp_path / "report.html").read_text()
    assert os.listdir(tmp_path / "temporary") == ["empty"]


def test_the_cache_follows_all_that_a_kernel_imports(install, tmp_path):
    decorators = "from gossamer.inference.kernels.compiling import inlined, kernel\n"
    files = {
        "constant.py": "SCALE = 2",
        "helper.py": f"{decorators}from .constant import SCALE\n"
        "@inlined\ndef scaled(x): return SCALE * x",
        "new/__init__.py": "",
        "new/kernels.py": f"{decorators}from gossamer import helper\n"
        "@kernel\ndef run(x): return helper.scaled(x)",
    }
    write(install, files)
    script = "from gossamer.new.kernels import run; print(run(10), len(run.stats.cache_hits))"
    assert python(script, cwd=tmp_path) == "20 0"
    write(install, {"progress.py": "# No kernel uses this file."})
    assert python(script, cwd=tmp_path) == "20 1"
    write(install, {"constant.py": "SCALE = 3"})
    assert python(script, cwd=tmp_path) == "30 0"


def answers():
    """Every model's predictions and lists, after too few sweeps for rounding to grow."""
    nmf, sweeps = gs.SparseNMF(rank=3, starts=1, max_sweeps=4), {"rank": 2, "max_sweeps": 4}
    cases = {
        "vbpca votes": (gs.VBPCA(**sweeps, exposure=False), "votes"),
        "vbpca ratings": (gs.VBPCA(**sweeps, exposure=False), "ratings"),
        "vbpca diagonal": (gs.VBPCA(**sweeps, exposure=False, covariance="diagonal"), "votes"),
        "nmf counts": (nmf, "counts"),
        "blend": (gs.Blend(nmf), "binary"),
        "knn votes": (gs.ItemKNN(k=5), "votes"),
        "knn binary": (gs.ItemKNN(k=5), "binary"),
        "always up": (gs.AlwaysUp(), "votes"),
        "random": (gs.Random(), "ratings"),
        "popularity": (gs.Popularity(), "binary"),
        "item mean": (gs.ItemMean(), "votes"),
    }
    tables = {}
    for name, (model, kind) in cases.items():
        data = interactions(kind, users=20, items=18, density=0.6)
        fit, frame = model.fit(data, seed=0), data.to_frame()
        tables[f"{name}: predict"] = fit.predict(frame[["user", "item"]])
        tables[f"{name}: recommend"] = fit.recommend(n=3)
        tables[f"{name}: fold in"] = fit.fold_in(frame.head(12)).recommend(n=3)
    return tables


@pytest.mark.filterwarnings("ignore::gossamer.ConvergenceWarning")
def test_every_model_answers_the_same_without_the_compiler(tmp_path):
    script = """
import pickle, sys, warnings
from tests.test_deployment import answers
warnings.simplefilter("error", RuntimeWarning)
with open(sys.argv[1], "wb") as file:
    pickle.dump(answers(), file)
"""
    python(script, tmp_path / "answers", NUMBA_DISABLE_JIT=1)
    plain = pickle.loads((tmp_path / "answers").read_bytes())
    for name, table in answers().items():
        assert_frame_equal(plain[name], table, rtol=1e-3, atol=1e-4, obj=name)


V2 = "30 20 0:26 / {}/fs rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "31 20 0:27 /docker/a {0}/fs/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 /docker/a {0}/fs/memory rw - cgroup cgroup rw,memory\n"
    "33 20 0:29 / {0}/fs/unified rw - cgroup2 cgroup2 rw"
)
# Each is the mounts, the process's groups, the groups' files, and the cores and bytes they leave.
CONTAINERS = {
    "not Linux": ("", "", {}, 64, math.inf),
    "v2, no limit": (V2, "0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, math.inf),
    "v2, full of cached files": (
        V2,
        "0::/",
        {
            "cpu.max": "150000 100000",
            "memory.max": 1000,
            "memory.current": 990,
            "memory.stat": "anon 300\nfile 690\nshmem 90\nactive_file 100\ninactive_file 500",
        },
        2,
        610,
    ),
    "v2, throttled by systemd": (
        V2,
        "0::/",
        {"memory.high": 1000, "memory.current": 900, "memory.stat": "slab_reclaimable 300"},
        64,
        400,
    ),
    "v2, tighter above": (
        V2,
        "0::/pod/job/step",
        {
            "pod/cpu.max": "10000 100000",
            "pod/memory.max": 1000,
            "pod/memory.current": 800,
            "pod/job/cpu.max": "400000 100000",
            "pod/job/memory.max": 900,
            "pod/job/memory.current": 100,
            "pod/job/step/memory.max": "max",
            "pod/other/memory.max": 1,
        },
        1,
        200,
    ),
    "v1, nested in a container": (
        V1,
        "5:cpuset:/\n4:memory:/docker/a/job\n3:cpu,cpuacct:/docker/a/job\n0::/",
        {
            "cpu/cpu.cfs_quota_us": 150000,
            "cpu/cpu.cfs_period_us": 50000,
            "cpu/job/cpu.cfs_quota_us": -1,
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/memory.limit_in_bytes": 1000,
            "memory/job/memory.usage_in_bytes": 700,
            "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 50",
        },
        3,
        350,
    ),
}


def container(folder, name):
    mounts, groups, files, *expected = CONTAINERS[name]
    if mounts:
        write(folder, {"mountinfo": mounts.format(folder), "cgroup": groups})
    write(folder / "fs", files)
    return expected


@pytest.mark.parametrize("name", CONTAINERS)
def test_threads_and_memory_keep_within_a_container(name, tmp_path, monkeypatch):
    cores, left = container(tmp_path, name)
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(limits, "_quotas", limits._quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert (threads.thread_count(), limits.memory_left()) == (cores, left)
    assert 0 < memory.available() <= left
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert threads.thread_count() == 1
    monkeypatch.setenv("NUMBA_NUM_THREADS", "7")
    assert threads.thread_count() == 7


@pytest.mark.skipif(limits.cores() < 2, reason="one core is the limit already")
def test_arrow_and_blas_keep_within_a_quota(tmp_path):
    container(tmp_path, "v2, tighter above")
    script = """
import pathlib, sys, pyarrow, threadpoolctl, gossamer.limits
gossamer.limits._PROCESS = pathlib.Path(sys.argv[1])
gossamer.read
import scipy.linalg
pools = threadpoolctl.threadpool_info()
blas = [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]
print(pyarrow.cpu_count(), max(blas, default=1))
"""
    assert python(script, tmp_path) == "1 1"


def test_a_cluster_refuses_another_version(tmp_path, monkeypatch):
    def upgrade():
        import gossamer

        gossamer.__version__ = "9.0"

    def uninstall():
        sys.modules["gossamer"] = None

    frame, model = clustered("counts", users=30), gs.SparseNMF(rank=2, starts=1)
    with gs.connect(workers=1) as client:
        (worker,) = client.nthreads()
        fit = model.fit(frame, client=client)
        with monkeypatch.context() as patch:
            patch.setattr(gs, "__version__", "8.0")  # a local scheduler is in this process
            with pytest.raises(gs.GossamerError, match=r"but the scheduler has 8\.0\. Install"):
                model.fit(frame, client=client)
        client.run(upgrade)
        with pytest.raises(gs.GossamerError, match=f"but the worker {worker} has 9.0"):
            model.fit(frame, client=client)
        client.run(uninstall)
        with pytest.raises(gs.GossamerError, match=f"but the worker {worker} has none"):
            gs.write_recommendations(fit, tmp_path, client)


def test_kernels_compiled_in_advance_load_from_a_folder_that_cannot_be_written(install, tmp_path):
    kernel = (
        "from gossamer.inference.kernels.compiling import kernel\n@kernel\ndef run(x): return x"
    )
    write(install, {"new.py": kernel})
    script = "from gossamer.new import run; run(1); run(0.5); print(len(run.stats.cache_hits))"
    chosen = {"cwd": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert python(script.replace("run(0.5);", ""), **chosen) == "0"
    # Root ignores permissions, so the refusal is imitated.
    read_only = """
import os, pathlib
def refuse(*_, **__): raise PermissionError
pathlib.Path.touch = os.replace = refuse
"""
    assert python(read_only + script, **chosen) == "1"


@pytest.mark.parametrize(
    ("change", "hits"),
    [
        ("import tempfile; del tempfile.TemporaryFile", "1"),  # it can hang on Windows
        ("del caching.CompileResultCacheImpl", "1"),
        ("del caching.CacheImpl._locator_classes", "0"),
        ("del caching.Cache._load_overload", "0"),
    ],
)
def test_kernels_run_when_numba_changes_its_cache(install, tmp_path, change, hits):
    kernel = (
        "from gossamer.inference.kernels.compiling import kernel\n@kernel\ndef run(x): return x"
    )
    write(install, {"new.py": kernel})
    script = f"from numba.core import caching; {change}; from gossamer.new import run; "
    script += "print(run(7), len(run.stats.cache_hits))"
    assert [python(script, cwd=tmp_path) for _ in range(2)] == ["7 0", f"7 {hits}"]


def test_every_blas_is_found_before_scipy_linalg_loads():
    script = """
from gossamer.threads import _blas
found = len(_blas())
import scipy.linalg
print(len(_blas.__wrapped__()) - found)
"""
    assert python(script) == "0"
