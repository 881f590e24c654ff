"""A generated knowledge graph of kinship, whose facts follow from one another."""

import random
from dataclasses import dataclass, field

from triples import Triple

# Each kind of relative has one word for a woman and one for a man.
_WORDS = {
    "spouse": ("wife", "husband"),
    "parent": ("mother", "father"),
    "child": ("daughter", "son"),
    "sibling": ("sister", "brother"),
    "grandparent": ("grandmother", "grandfather"),
    "parent's sibling": ("aunt", "uncle"),
}


@dataclass(eq=False)
class _Person:
    name: str
    male: bool
    parents: list["_Person"]
    children: list["_Person"] = field(default_factory=list)
    spouses: list["_Person"] = field(default_factory=list)

    def siblings(self) -> list["_Person"]:
        return [c for parent in self.parents[:1] for c in parent.children if c is not self]

    def relatives(self) -> dict[str, list["_Person"]]:
        return {
            "spouse": self.spouses,
            "parent": self.parents,
            "child": self.children,
            "sibling": self.siblings(),
            "grandparent": [g for parent in self.parents for g in parent.parents],
            "parent's sibling": [s for parent in self.parents for s in parent.siblings()],
        }


def family_triples(seed: int, families: int = 8, generations: int = 4) -> list[Triple]:
    """Return facts such as ("person 3", "mother", "person 1"), which says that 1 is 3's mother."""
    generator = random.Random(seed)
    people: list[_Person] = []

    def new_person(male: bool, parents: list[_Person]) -> _Person:
        people.append(_Person(f"person {len(people)}", male, parents))
        for parent in parents:
            parent.children.append(people[-1])
        return people[-1]

    youngest = [new_person(generator.random() < 0.5, []) for _ in range(families)]
    for _ in range(generations - 1):
        adults, youngest = youngest, []
        for adult in adults:
            spouse = new_person(not adult.male, [])
            adult.spouses, spouse.spouses = [spouse], [adult]
            for _ in range(generator.randint(2, 3)):
                youngest.append(new_person(generator.random() < 0.5, [adult, spouse]))
    return [
        (person.name, _WORDS[kind][relative.male], relative.name)
        for person in people
        for kind, relatives in person.relatives().items()
        for relative in relatives
    ]
