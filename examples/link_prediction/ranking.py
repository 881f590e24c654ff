"""Converts triples to integer ids, and computes the filtered rank of a true tail."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from triples import Triple


class Vocabulary:
    """Numbers the entities and relations. The inverse of relation r is r + `len(relations)`."""

    def __init__(self, triples: Sequence[Triple]) -> None:
        entities = dict.fromkeys(name for head, _, tail in triples for name in (head, tail))
        self.entities = {name: index for index, name in enumerate(entities)}
        relations = dict.fromkeys(relation for _, relation, _ in triples)
        self.relations = {name: index for index, name in enumerate(relations)}

    def facts(self, triples: Sequence[Triple]) -> Tensor:
        """Return `[2 * triples, 3]` ids: the triples, and then their inverses in the same order."""
        rows = [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in triples]
        inverses = [(t, r + len(self.relations), h) for h, r, t in rows]
        return torch.tensor(rows + inverses)


class Answers:
    """Holds the tails that are known to be true for each head and relation."""

    def __init__(self, facts: Tensor) -> None:
        self._tails: dict[tuple[int, int], list[int]] = defaultdict(list)
        for head, relation, tail in facts.tolist():
            self._tails[head, relation].append(tail)

    def filtered(self, scores: Tensor, facts: Tensor) -> Tensor:
        """Return `scores` with minus infinity at each true tail other than the fact's own."""
        others = torch.zeros_like(scores, dtype=torch.bool)
        for row, (head, relation, tail) in enumerate(facts.tolist()):
            others[row, self._tails[head, relation]] = True
            others[row, tail] = False
        return scores.masked_fill(others, -torch.inf)


def ranks(scores: Tensor, tails: Tensor) -> Tensor:
    """Return the rank of each tail, counted from 1. Tied scores share their mean rank."""
    own = scores.gather(1, tails[:, None])
    return (scores > own).sum(1) + ((scores == own).sum(1) + 1) / 2
