"""The second line of an extended XYZ frame, which holds key=value pairs.

ASE converts each value. This module only finds where each pair begins and ends, because ASE's own
splitter cannot read nested brackets, and loses the keys that follow an apostrophe or an empty
value.
"""

import re
from typing import Any

import numpy as np
from ase.io.extxyz import key_val_str_to_dict

_PAIR = re.compile(
    r"""
    (?P<key> "(?:\\.|[^"\\])*" | [^\s="]+ )
    (?:
        \s*= (?= \s*$ | \s+[^\s="'\[{]+\s*= )       # The value is empty.
      | \s*=\s* (?:
            (?P<quoted> "(?:\\.|[^"\\])*" | '[^']*' )
          | (?P<array> \{[^{}]*\} | \[ (?:[^\[\]]|\[[^\[\]]*\])* \] )
          | (?P<bare> [^\s"]+ )
        )
      | (?P<flag>) (?!\s*=)                         # A key alone means true.
    )
    (?: \s+ | $ )
    """,
    re.VERBOSE,
)
# ASE looks for these keys and columns in exactly this spelling.
_KEYS = {"lattice": "Lattice", "pbc": "pbc", "properties": "Properties"}
_COLUMNS = {"species": "species", "pos": "pos", "positions": "pos", "z": "Z"}
_BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def parse_comment_line(line: str) -> dict[str, Any]:
    """Return the pairs in the form that ASE's reader takes, or raise ValueError."""
    line = line.strip()
    if not re.search(r'[\w"]\s*=', line):  # This is the free text of a plain XYZ file.
        line = re.sub('["=]', " ", line).strip()
    info: dict[str, Any] = {}
    position = 0
    while position < len(line):
        pair = _PAIR.match(line, position)
        # In `note=a,pbc=[T,T,F]`, the second pair would pass for part of the first value.
        if pair is None or re.search(f"(?i)({'|'.join(_KEYS)})=", pair["bare"] or ""):
            raise ValueError(
                f"expected key=value pairs with closed quotes and with spaces between them, "
                f"got {line[position:][:40]!r}"
            )
        position = pair.end()
        key = pair["key"].strip("\"',;:")
        key, value = _KEYS.get(key.lower(), key), _value(pair)
        if key in info and not np.array_equal(info[key], value):
            raise ValueError(f"{key} has two different values")
        info[key] = value

    if "Lattice" in info:
        info["Lattice"] = _lattice(info["Lattice"])
    if "pbc" in info:
        info["pbc"] = _periodicity(info)
    if "Properties" in info:
        info["Properties"] = _properties(info["Properties"])
    if np.shape(info.get("stress", ())) == (9,):
        info["stress"] = np.reshape(info["stress"], (3, 3))
    for key, value in info.items():
        if "Lattice" not in info and key.lower() in ("cell", "box") and np.size(value) > 1:
            raise ValueError(f"{key} seems to be the cell; give it as Lattice, with nine numbers")
        if "Properties" not in info and ":R:3" in str(value):
            raise ValueError(f"{key} seems to list the columns; spell that key Properties")
    return info


def _value(pair: re.Match[str]) -> Any:
    """Convert a pair's value. A matrix becomes a flat array, one row after another."""
    if pair["flag"] is not None:
        return True
    if pair["array"]:
        rows = re.findall(r"\[([^\[\]]*)\]", pair["array"])
        if len({len(row.replace(",", " ").split()) for row in rows}) > 1:
            raise ValueError(f"the rows of {pair['key']} differ in length")
        text = '"' + re.sub(r'[\[\]{}"\\]', " ", pair["array"]) + '"'
    elif pair["bare"]:
        text = '"' + pair["bare"].replace("\\", "\\\\") + '"'
    else:
        text = pair["quoted"]
    # Under its own key, ASE would refuse a stress of six numbers.
    return key_val_str_to_dict(f"value={text}")["value"] if text else ""


def _lattice(value: Any) -> Any:
    numbers = np.asarray(value)
    if numbers.shape != (9,) or numbers.dtype.kind not in "if":
        raise ValueError(f"Lattice must hold nine numbers, got {str(value)[:60]!r}")
    return numbers.reshape(3, 3).T  # ASE expects a cell vector in each column here.


def _periodicity(info: dict[str, Any]) -> list[bool]:
    words = re.findall(r"[^\s,]+", " ".join(map(str, np.ravel(info["pbc"]))).lower())
    # In `pbc=T T F`, which lacks its quotes, the last two flags are read as keys.
    stray = [key for key, value in info.items() if value is True and _looks_like_flags(key)]
    if len(words) == 1 and not stray:
        words *= 3
    if len(words) != 3 or not set(words) <= _BOOLEANS.keys():
        raise ValueError(f'pbc must hold three flags, as in pbc="T T F", got {info["pbc"]}')
    return [_BOOLEANS[word] for word in words]


def _looks_like_flags(word: str) -> bool:
    return word.lower() in _BOOLEANS or word.lower().split()[:1] in (["t"], ["f"])


def _properties(value: Any) -> str:
    """Respell the list of columns, which has a name, a type and a width for each column."""
    parts = str(value).split(":")
    parts[0::3] = names = [_COLUMNS.get(name.lower(), name) for name in parts[0::3]]
    parts[1::3] = [kind.upper() for kind in parts[1::3]]
    if len(parts) % 3 or "pos" not in names or {"species", "Z", "numbers"}.isdisjoint(names):
        raise ValueError(
            f"Properties must list pos:R:3, and species:S:1 or Z:I:1, got {str(value)[:60]!r}"
        )
    return ":".join(parts)
