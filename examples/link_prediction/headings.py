"""Recognises the line of column headings in a file of triples."""

import re
from collections.abc import Sequence

# The letters h, r and t stand for the head, the relation and the tail.
_WORDS = {
    "h": "head h subject subj s source src from start entity1 e1 node1 lhs",
    "r": "relation r rel predicate pred p relationship relationtype reltype edge edgetype metaedge",
    "t": "tail t object obj o target tgt dst dest destination to end entity2 e2 node2 rhs",
}
# These words mean the relation only where no column has one of the words above.
_WEAK_WORDS = ("type", "label", "property", "interaction")
_SUFFIXES = ("", "id", "idx", "index", "entity", "node", "name", "label")

# Each heading has a role and a rank. Among the columns with one role, the lowest rank is read.
_HEADINGS = {
    **{word: ("r", len(_SUFFIXES)) for word in _WEAK_WORDS},
    **{
        word + suffix: (role, rank)
        for role, words in _WORDS.items()
        for word in words.split()
        for rank, suffix in enumerate(_SUFFIXES)
        if len(word) > 1 or suffix in ("", "id")
    },
}


def _heading(field: str) -> tuple[str, int]:
    return _HEADINGS.get(re.sub(r"[\s_#:.?-]", "", field.lower()), ("", 0))


def column_roles(fields: Sequence[str]) -> list[str] | None:
    """Return "h", "r", "t" or "" for each column, or None unless all three roles have a heading.

    A role appears twice if two columns have an equal claim to it.
    """
    headings = [_heading(field) for field in fields]
    best = {role: min(rank for same, rank in headings if same == role) for role, _ in headings}
    if not best.keys() >= set("hrt"):
        return None
    return [role if rank == best[role] else "" for role, rank in headings]


def may_be_headings(triples: Sequence[tuple[str, str, str]]) -> bool:
    """Return whether the first triple is more likely a line of unknown headings than a fact."""
    first, others = triples[0], triples[1:]
    if not others or any(relation == first[1] for _, relation, _ in others):
        return False
    known = sum(bool(_heading(name)[0]) for name in first if len(name) > 1)
    names = {name for triple in others for name in triple}
    are_words = all(re.fullmatch(r"[A-Za-z_ ]+[123]?", name) for name in first)
    return known >= 2 or (names.isdisjoint(first) and are_words and (known > 0 or len(others) >= 9))
