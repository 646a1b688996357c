"""--workers and --ray give the bounds of a single process, even if a worker dies."""

import os
import subprocess
import sys

import brute
import psutil
import pytest

import tersest

TEXTS = ["abccc", "bbbab", "aab", "b" * 9]
OPTIONS = {"max_output": brute.MAX_OUTPUT, "rho": 1, "no_cache": True}
DEEP = {**OPTIONS, "sweep_only": True, "budget": 10**6, "max_length": 4}


def proved(result):
    return [(row.status, row.lower, row.upper, row.ruled_out[: row.lower]) for row in result.rows]


def once_midway(action):
    done = []

    def progress(now):
        if now.done > 300 and not done:
            done.append(action())

    return progress


def test_workers_match_one_process_though_one_is_killed(folder):
    def kill():
        max(psutil.Process().children(), key=lambda child: child.memory_info().rss).kill()

    result = tersest.audit(TEXTS, model=folder, **DEEP, workers=2, progress=once_midway(kill))
    assert proved(result) == proved(tersest.audit(TEXTS, model=folder, **DEEP))
    assert "Workers that died: 1" in result.notices[0]


def test_workers_search_rows_as_one_process_would(folder):
    options = {"model": folder, **OPTIONS, "budget": 300, "no_sweep": True}
    alone, shared = (tersest.audit(TEXTS, **options, workers=count).rows for count in (1, 2))
    assert [(row.upper, row.spent.model_tokens) for row in alone] == [
        (row.upper, row.spent.model_tokens) for row in shared
    ]


def test_find_with_workers_keeps_to_its_budget_and_checks_in_the_driver():
    world = brute.world()
    options = {**world.options, **OPTIONS, "max_length": 3, "budget": 1500, "workers": 2, "sweep_only": True}
    result = tersest.find(function=lambda text: "b c" in text, **options)
    brute.assert_true(result, world, lambda run: "b c" in run.shown)
    assert result.lower >= 2
    assert 1000 < result.spent.model_tokens <= 1575


RAY_SCRIPT = """
import sys
import ray.cluster_utils
import test_workers as t, tersest
from tersest.workers.pool import WorkerPool

# A worker that is killed while it warms up holds no task, so the audit may end before its death is seen.
def start_all(pool, start=WorkerPool.start):
    start(pool)
    while len(pool._idle) < pool.size:
        list(pool._collect())

WorkerPool.start = start_all
cluster = ray.cluster_utils.Cluster()
nodes = [
    cluster.add_node(
        num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=10**8
    )
    for _ in range(2)
]
try:
    kill = t.once_midway(lambda: cluster.remove_node(nodes[1], allow_graceful=False))
    result = tersest.audit(t.TEXTS, model=sys.argv[1], **t.DEEP, ray=cluster.address, progress=kill)
finally:
    cluster.shutdown()
assert t.proved(result) == t.proved(tersest.audit(t.TEXTS, model=sys.argv[1], **t.DEEP))
assert "Workers that died: 1" in result.notices[0], result.notices
"""


def test_a_two_node_ray_cluster_matches_one_process_though_a_node_is_killed(folder):
    on_loopback = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(
        [sys.executable, "-c", RAY_SCRIPT, folder],
        cwd=os.path.dirname(__file__),
        env=os.environ | on_loopback,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("address", ["nonsense", "host:port"])
def test_a_malformed_ray_address_exits_2(run, folder, address):
    outcome = run("find", "a", "-m", folder, "--ray", address)
    assert (outcome.exit_code, "HOST:PORT" in outcome.stderr) == (2, True)
