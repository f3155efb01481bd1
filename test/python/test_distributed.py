"""Data parallelism on torch.distributed. test/lit/examples/ranks.test covers the C API and CUDA."""

import os
import subprocess
import sys
from pathlib import Path


def output_of(script, ranks, *arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *loopback, Path(__file__).with_name(script), *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_ranks_match_the_joined_batch_and_a_dead_rank_is_an_error():
    assert "rank 0 outlived rank 1" in output_of("ranks.py", 2)


def test_four_ranks_each_hold_a_share_and_match_one_process(tmp_path):
    assert output_of("shards.py", 4, tmp_path).count("the shards match") == 4
