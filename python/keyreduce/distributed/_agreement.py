"""What ranks tell each other before any data moves, so that all raise where one must."""

import re
from typing import Any, NamedTuple

import torch.distributed as dist

NAME = "keyreduce.distributed.by_key"
_KINDS = (ValueError, TypeError, IndexError, RuntimeError)


class Announcement(NamedTuple):
    """One rank's part in a call."""

    # What must be the same on all ranks, by name.
    terms: dict[str, object]
    # The groups of its values, and of each gradient block.
    groups: list[int]


def agree(outcome: Announcement | Exception, group: Any) -> list[list[int]]:
    """Give the `groups` of every rank, or raise on all of them."""
    own: object = outcome
    if isinstance(outcome, Exception):
        kind = next((kind for kind in _KINDS if isinstance(outcome, kind)), RuntimeError)
        reason = re.sub(r"^keyreduce\.[\w.]+: ", "", str(outcome))
        own = kind(f"{NAME}: on rank {dist.get_rank(group)}, {reason}")
    outcomes: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(outcomes, own, group)
    for other in outcomes:
        if isinstance(other, Exception):
            raise other from (outcome if isinstance(outcome, Exception) else None)
    for rank, other in enumerate(outcomes):
        for name, term in outcomes[0].terms.items():
            if other.terms[name] != term:
                raise ValueError(
                    f"{NAME}: all ranks must agree on {name}, "
                    f"got {term} on rank 0 and {other.terms[name]} on rank {rank}"
                )
    return [other.groups for other in outcomes]
