"""Computes per-species statistics of a data set that is sharded across several ranks.

Run it with: torchrun --standalone --nproc-per-node=2 species.py
"""

import keyreduce
import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    # Only the first shard has any oxygen.
    is_oxygen = (torch.rand(100_000) < 0.3) & (dist.get_rank() == 0)
    species = torch.where(is_oxygen, 8, 1)
    noise = torch.randn(len(species))
    energies = torch.where(is_oxygen, -2041 + 2 * noise, -13.6 + noise / 2)

    means, keys, _, _ = keyreduce.distributed.by_key(energies, species, 0, "mean")
    deviations = keyreduce.distributed.by_key(energies, species, 0, "std")[0]
    if dist.get_rank() == 0:
        for key, mean, deviation in zip(keys[:, 0], means, deviations, strict=True):
            print(f"species {key}: mean {mean:.1f}, std {deviation:.1f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
