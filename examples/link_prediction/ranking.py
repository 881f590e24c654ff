"""Facts as ids, and the filtered rank of a right answer."""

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
        """Give `[2 * triples, 3]` ids: the triples, and then their inverses in the same order."""
        rows = [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in triples]
        inverses = [(t, r + len(self.relations), h) for h, r, t in rows]
        return torch.tensor(rows + inverses)


class Answers:
    """The tails that are known to be right for each head and relation."""

    def __init__(self, facts: Tensor) -> None:
        self._tails: dict[tuple[int, int], list[int]] = defaultdict(list)
        for head, relation, tail in facts.tolist():
            self._tails[head, relation].append(tail)

    def filtered(self, scores: Tensor, facts: Tensor) -> Tensor:
        """Give `scores`, with minus infinity for every right answer but the one of each fact."""
        others = torch.zeros_like(scores, dtype=torch.bool)
        for row, (head, relation, tail) in enumerate(facts.tolist()):
            others[row, self._tails[head, relation]] = True
            others[row, tail] = False
        return scores.masked_fill(others, -torch.inf)


def ranks(scores: Tensor, tails: Tensor) -> Tensor:
    """Give the rank of each tail, from 1. Among equal scores it takes the middle place."""
    own = scores.gather(1, tails[:, None])
    return (scores > own).sum(1) + ((scores == own).sum(1) + 1) / 2
