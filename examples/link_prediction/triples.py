"""Reads files of (head, relation, tail) triples, as people save them."""

import codecs
import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

Triple = tuple[str, str, str]

_HEADINGS = {
    **dict.fromkeys(["head", "subject", "source", "h", "s"], "h"),
    **dict.fromkeys(["relation", "predicate", "type", "r", "p"], "r"),
    **dict.fromkeys(["tail", "object", "target", "t", "o"], "t"),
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
        raise InputError(
            f"{path}, line {line}: this is not UTF-8; save the file as UTF-8 text"
        ) from error
    if "\0" in text:
        raise InputError(f"{path} is binary, or UTF-16 without a mark; save it as UTF-8 text")
    return text


def _by(delimiter: str) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        try:
            fields = next(
                csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            # A quotation mark that is part of a name.
            fields = line.split(delimiter)
        fields = [" ".join(field.split()) for field in fields]
        # Spreadsheets pad rows with delimiters, and N-Triples ends them with a full stop.
        while len(fields) > 3 and fields[-1] in ("", "."):
            fields.pop()
        return fields

    return split


_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "tabs": _by("\t"),
    "commas": _by(","),
    "semicolons": _by(";"),
    "spaces": lambda line: _by(" ")(line.replace("\t", " ").strip()),
}


def _separator(lines: list[str]) -> str:
    """Name the separator that cuts the most lines into one number of fields, at best three."""

    def fit(name: str) -> tuple[int, bool]:
        counts = Counter(len(_SPLITTERS[name](line)) for line in lines)
        return max(
            ((n, count == 3) for count, n in counts.items() if count > 1), default=(0, False)
        )

    # A tab is hardly ever part of a name, where a space often is.
    return "tabs" if 2 * fit("tabs")[0] > len(lines) else max(_SPLITTERS, key=fit)


def read_triples(path: Path, order: str = "hrt") -> list[Triple]:
    """Give the distinct triples of a file, whose columns have headings or stand in this `order`.

    Columns are separated by tabs, commas, semicolons or spaces. Blank lines and comments that start
    with "# " are passed over. Under headings, so are further columns.
    """
    lines = _text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    numbered = [
        (number, line)
        for number, line in enumerate(lines, 1)
        if line.strip(" \t,;") and not line.lstrip().startswith(("# ", "sep="))
    ]
    separator = _separator([line for _, line in numbered[:1000]])
    split = _SPLITTERS[separator]
    columns = list(order)
    if numbered:
        headings = [_HEADINGS.get(field.lower(), "") for field in split(numbered[0][1])]
        if sorted(filter(None, headings)) == ["h", "r", "t"]:
            columns, numbered = headings, numbered[1:]

    triples: dict[Triple, None] = {}
    for number, line in numbered:
        fields = split(line)
        named = dict(zip(columns, fields, strict=False))
        if len(fields) > len(columns) or not all(named.get(part) for part in "hrt"):
            raise InputError(
                f"{path}, line {number}: expected a head, a relation and a tail separated by "
                f"{separator}, got {sum(map(bool, fields))} names in {line[:80]!r}"
            )
        triples[named["h"], named["r"], named["t"]] = None
    if not triples:
        raise InputError(f"{path} holds no triples")
    return list(triples)
