"""Reads texts and their labels from a CSV file, for finetune_minilm.py."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # lines: a title may come first


def read_labelled(
    path: str | Path,
    text_column: str = "text",
    label_column: str = "label",
    encoding: str = "utf-8",
) -> dict[str, list[str]]:
    """Maps each label to its distinct texts. A `ValueError` says in one line what is wrong.

    Spacing and case do not tell labels or columns apart. A label keeps its commonest spelling.
    """
    if key(text_column) == key(label_column):
        raise ValueError("the texts and the labels must be in different columns")
    try:
        rows = list(labelled_rows(read_lines(path, encoding), text_column, label_column))
        return by_label(rows)
    except ValueError as problem:
        raise ValueError(f"{path}: {problem}") from None


def tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell.replace("\ufeff", "")).split())


def key(name: str) -> str:
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def read_lines(path: str | Path, encoding: str) -> list[str]:
    advice = "save it as CSV in UTF-8, or give its --encoding, such as cp1252 or utf-16"
    try:
        contents = Path(path).read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"it is not {encoding} text: {advice}") from None
    if "\0" in contents:
        raise ValueError(f"it has NUL characters: {advice}")
    if not contents.strip():
        raise ValueError("it is empty")
    return io.StringIO(contents).readlines()


def find_header(lines: list[str], columns: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The first line that names all the columns: its number, its delimiter and its names."""
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(lines[:HEADER_WITHIN], 1)
        if len(line) <= csv.field_size_limit()
        for delimiter in DELIMITERS
    ]
    for number, delimiter, cells in candidates:
        if {*map(key, columns)} <= {*map(key, cells)}:
            return number, delimiter, [*map(key, cells)]
    first = tidy(next(line for line in lines if line.strip()))
    raise ValueError(
        f"no header names both {columns[0]!r} and {columns[1]!r}, and it starts {first[:80]!r}: "
        "give --text-column and --label-column, or add a header"
    )


def records(lines: list[str], after: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the cells of each row after a line, with the line on which the row starts."""
    reader = csv.reader(lines[after:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = after + 1
    try:
        for cells in reader:
            yield line, [*map(tidy, cells)]
            line = after + reader.line_num + 1
    except csv.Error as problem:
        raise ValueError(f"line {line} is not CSV ({problem}): check its quotes") from None


def labelled_rows(lines: list[str], *columns: str) -> Iterator[tuple[int, str, str]]:
    """Yields each row's line, text and label. Blank rows and repeated headers are skipped."""
    start, delimiter, names = find_header(lines, columns)
    for column in columns:
        if names.count(key(column)) > 1:
            raise ValueError(f"line {start} has more than one column called {column!r}")
    places = [names.index(key(column)) for column in columns]
    for line, cells in records(lines, start, delimiter):
        if not any(cells) or [*map(key, cells)] == names:
            continue
        if any(cells[len(names) :]):
            counts = f"line {line} has {len(cells)} cells, and the header {len(names)}"
            raise ValueError(f"{counts}: put quotes round a text that holds {delimiter!r}")
        for column, place in zip(columns, places, strict=True):
            if place >= len(cells) or not cells[place]:
                raise ValueError(f"line {line} has nothing under {column!r}: fill or delete it")
        yield line, cells[places[0]], cells[places[1]]


def by_label(rows: list[tuple[int, str, str]]) -> dict[str, list[str]]:
    """A repeated text counts once, or it could be both trained on and held out."""
    spellings: dict[str, str] = {}
    firsts: dict[str, int] = {}
    groups: dict[str, dict[str, None]] = {}
    for label, _ in Counter(label for _, _, label in rows).most_common():
        spellings.setdefault(key(label), label)
    for line, text, spelling in rows:
        label = spellings[key(spelling)]
        firsts.setdefault(label, line)
        groups.setdefault(label, {})[text] = None
    if len(groups) < 2:
        raise ValueError(f"a classifier needs at least two labels, and it has {len(groups)}")
    for label, texts in groups.items():
        if len(texts) < 2:
            problem = f"the label {label[:80]!r} on line {firsts[label]} has only one text"
            raise ValueError(f"{problem}: each needs one to train on and one to hold out")
    return {label: list(groups[label]) for label in sorted(groups)}
