"""Reads files of (head, relation, tail) triples, as people save them."""

import codecs
import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from headings import column_roles, may_be_headings

Triple = tuple[str, str, str]
Line = tuple[int, str]  # A line has its number, counted from 1, and its text.

_PREAMBLE_LINES = 10  # Headings must stand within this many lines that are not blank.


class InputError(Exception):
    """A fault in what the user gave, with a message that names it."""


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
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
            # The line has a quotation mark that is part of a name.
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
    """Name the separator that splits the most lines evenly. Three fields break a tie."""

    def fit(name: str) -> tuple[int, bool]:
        counts = Counter(len(_SPLITTERS[name](line)) for line in lines)
        return max(
            ((n, count == 3) for count, n in counts.items() if count > 1), default=(0, False)
        )

    # A tab is hardly ever part of a name, whereas a space often is.
    return "tabs" if 2 * fit("tabs")[0] > len(lines) else max(_SPLITTERS, key=fit)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("# ", "sep="))


def _find_headings(
    path: Path, lines: list[Line], split: Callable[[str], list[str]]
) -> tuple[list[str] | None, list[Line]]:
    """Return the roles of the columns, if the file has headings, and the lines below them."""
    above: list[int] = []  # These lines look like triples, and so cannot be a title.
    for index, (number, line) in enumerate(lines[:_PREAMBLE_LINES]):
        fields = split(line.lstrip().removeprefix("# "))
        roles = column_roles(fields)
        if roles is not None and _is_comment(line):
            # A comment counts as headings only if it has a field for each column of the data.
            data = next((text for _, text in lines[index:] if not _is_comment(text)), "")
            roles = roles if len(split(data)) == len(fields) else None
        if roles is None:
            if not _is_comment(line) and sum(map(bool, fields)) >= 3:
                above.append(number)
            continue
        if above:
            if _is_comment(line) or min(map(len, fields)) == 1:
                continue  # This is a remark or a fact, such as "s p o", among the triples.
            raise InputError(
                f"{path}, line {above[0]}: this stands above the headings of line {number}; "
                f"if it is a title, start it with '# '"
            )
        if sorted(filter(None, roles)) != ["h", "r", "t"]:
            raise InputError(
                f"{path}, line {number}: two of the headings in {line[:80]!r} mean the same; "
                f"name the columns to read head, relation and tail"
            )
        # Files that were joined end to end repeat their headings.
        return roles, [later for later in lines[index + 1 :] if later[1] != line]
    return None, lines


def _without_count(path: Path, lines: list[Line]) -> list[Line]:
    """Remove a first line that holds only the number of triples, and check that number."""
    count = lines[0][1].strip(" \t,;") if lines else ""
    if not count.isdecimal():
        return lines
    if count.lstrip("0") != str(len(lines) - 1).lstrip("0"):
        raise InputError(
            f"{path}, line {lines[0][0]}: this announces {count} triples, "
            f"but {len(lines) - 1} follow"
        )
    return lines[1:]


def _ends_with_relations(triples: list[Triple]) -> bool:
    """Return whether these are numbers, with fewer distinct ones last than in the middle."""
    _, middle, last = map(set, zip(*triples, strict=True))
    return len(triples) >= 10 and len(last) < len(middle) and all(map(str.isdecimal, middle | last))


def read_triples(path: Path, order: str | None = None) -> list[Triple]:
    """Return the distinct triples of a file, or raise InputError.

    Columns are separated by tabs, commas, semicolons or spaces. Blank lines and comments that start
    with "# " are skipped. Headings set the order of the columns, and allow further columns. Without
    headings, `order` gives the places of head, relation and tail, and defaults to "hrt".
    """
    texts = _text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = [(number, line) for number, line in enumerate(texts, 1) if line.strip(" \t,;")]
    data = [line for _, line in lines if not _is_comment(line)]
    separator = _separator([line for line in data[:1000] if not line.strip().isdecimal()])
    split = _SPLITTERS[separator]
    roles, lines = _find_headings(path, lines, split)
    lines = [(number, line) for number, line in lines if not _is_comment(line)]
    rows = _without_count(path, lines)
    columns = roles or list(order or "hrt")

    triples: list[Triple] = []
    for number, line in rows:
        fields = split(line)
        named = dict(zip(columns, fields, strict=False))
        if len(fields) > len(columns) or not all(named.get(part) for part in "hrt"):
            hint = "; further columns need headings" if len(fields) > len(columns) else ""
            raise InputError(
                f"{path}, line {number}: expected a head, a relation and a tail separated by "
                f"{separator}, got {sum(map(bool, fields))} names in {line[:80]!r}{hint}"
            )
        triples.append((named["h"], named["r"], named["t"]))
    if not triples:
        raise InputError(f"{path} holds no triples")
    if roles is None and may_be_headings(triples):
        raise InputError(
            f"{path}, line {rows[0][0]}: {rows[0][1][:80]!r} looks like headings. If so, name the "
            f"columns head, relation and tail. If it is a triple, put those headings above it"
        )
    # OpenKE's files start with a count, and have the relation last.
    if len(rows) < len(lines) and not (roles or order) and _ends_with_relations(triples):
        raise InputError(
            f"{path} seems to have its relations in the last column; "
            f"pass --order htr if so, and --order hrt if not"
        )
    return list(dict.fromkeys(triples))
