"""Heads sharded over two ranks give one rank's bits. Run as a script, this file is one rank."""

import sys

import torch
import torch.distributed as dist

import mortar
from helpers import assert_same_bits, finish, gaussian, start_python
from samples import rope_tables

RANKS = 2


def attention_inputs(rank, ranks):
    """This rank's heads of q and of the two caches, with heads on the first axis."""
    q, k, v = (
        gaussian(300, heads, 128, seed=seed).chunk(ranks, 1)[rank]
        for seed, heads in enumerate([32, 8, 8])
    )
    weights = gaussian(2, 128, dtype=torch.float32, seed=3)
    rope = mortar.Rope(*rope_tables(300, 128), 128, "neox")
    caches = torch.zeros(2, 20, 16, *k.shape[1:], dtype=k.dtype)
    tokens = torch.arange(300)
    q = mortar.qk_norm_rope_cache(
        q, k, v, *weights, rope, tokens, *caches, tokens.flip(0), eps=1e-6
    )
    return [each.movedim(-2, 0).contiguous() for each in (q, caches)]


def run_rank(rank, ranks):
    for shard, expected in zip(attention_inputs(rank, ranks), attention_inputs(0, 1), strict=True):
        shards = [torch.empty_like(shard) for _ in range(ranks)]
        dist.all_gather(shards, shard)
        assert_same_bits(torch.cat(shards), expected)


def be_a_rank(work):
    rank, store = int(sys.argv[1]), sys.argv[2]
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    work(rank, RANKS)
    dist.destroy_process_group()
    print("agreed")


def run_ranks(script, folder):
    ranks = [
        start_python(script, str(rank), str(folder / "store"), GLOO_SOCKET_IFNAME="lo")
        for rank in range(RANKS)
    ]
    try:
        for status, out, err in map(finish, ranks):
            assert (status, out) == (0, "agreed\n"), err
    finally:
        for process in ranks:
            process.kill()


def test_two_gloo_ranks(tmp_path):
    run_ranks(__file__, tmp_path)


if __name__ == "__main__":
    be_a_rank(run_rank)
