"""Ranks compare their arguments before any data moves, so that an error is raised on them all."""

import re
from typing import Any, NamedTuple

import torch.distributed as dist

NAME = "keyreduce.distributed.by_key"
_KINDS = (ValueError, TypeError, IndexError, RuntimeError)


class Announcement(NamedTuple):
    """What one rank tells the others about its arguments."""

    # The properties that must be the same on all ranks, under the names that errors use.
    terms: dict[str, object]
    # The number of groups in the rank's values, and then in each of its gradient blocks.
    groups: list[int]


def agree(outcome: Announcement | Exception, group: Any) -> list[list[int]]:
    """Return the `groups` of every rank, or raise on all of them."""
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
