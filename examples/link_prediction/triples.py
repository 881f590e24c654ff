"""Reads files of (head, relation, tail) triples, as people save them."""

import codecs
import csv
import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

Triple = tuple[str, str, str]

_HEADINGS = {
    *("head", "relation", "tail", "subject", "predicate", "object", "source", "type", "target"),
    *("h", "r", "t", "s", "p", "o"),
}


class InputError(Exception):
    """A fault in what the user gave, with a message that names it."""


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8 text") from error
    if "\0" in text:
        raise InputError(f"{path} is binary, or UTF-16 without a mark; save it as UTF-8 text")
    return text


def _by(delimiter: str) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            # A quotation mark that is part of a name.
            fields = line.split(delimiter)
        fields = [field.strip() for field in fields]
        # Spreadsheets pad rows with delimiters, and N-Triples ends them with a full stop.
        while len(fields) > 3 and fields[-1] in ("", "."):
            fields.pop()
        return fields

    return split


_SPLITTERS = {
    "tabs": _by("\t"),
    "commas": _by(","),
    "semicolons": _by(";"),
    "spaces": lambda line: _by(" ")(line.replace("\t", " ").strip()),
}


def read_triples(path: Path, order: str = "hrt") -> list[Triple]:
    """Give the distinct triples of a file whose columns stand in this `order`.

    Columns are separated by tabs, commas, semicolons or spaces, whichever most lines fit. Blank
    lines, comments that start with "# " and a line of headings are passed over.
    """
    lines = _text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbered = [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line.strip(" \t,;") and not line.lstrip().startswith("# ")
    ]

    def fit(name: str) -> tuple[int, int]:
        counts = [len(_SPLITTERS[name](line)) for _, line in numbered[:1000]]
        return counts.count(3), sum(count > 1 for count in counts)

    # A tab is hardly ever part of a name, where a space often is.
    tabbed = 2 * fit("tabs")[1] > min(len(numbered), 1000)
    separator = "tabs" if tabbed else max(_SPLITTERS, key=fit)
    triples: dict[Triple, None] = {}
    for number, line in numbered:
        fields = _SPLITTERS[separator](line)
        if len(fields) != 3 or not all(fields):
            raise InputError(
                f"{path}, line {number}: expected 3 names separated by {separator}, "
                f"got {sum(map(bool, fields))} in {line[:80]!r}"
            )
        if number != numbered[0][0] or not {field.lower() for field in fields} <= _HEADINGS:
            head, relation, tail = (fields[order.index(part)] for part in "hrt")
            triples[head, relation, tail] = None
    if not triples:
        raise InputError(f"{path} holds no triples")
    return list(triples)
