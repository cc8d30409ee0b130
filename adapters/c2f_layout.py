"""C2F-TCN reads its classes from `mapping.csv`, which the MS-TCN layout lacks."""

import csv
from pathlib import Path

from sfgans_core import SfgansError, read_lines, write_lines

from .common.layouts import EveryClassLayout, read_class_names


class CsvLayout(EveryClassLayout):
    inputs = (*EveryClassLayout.inputs, "mapping.csv")


def write_mappings(source: Path, staged: Path) -> int:
    """Give the data set `staged` both `mapping.txt` and `mapping.csv`, and return the class count."""
    csv_path = source / "mapping.csv"
    if csv_path.exists():
        try:
            names = {int(row["label_id"]): row["label_name"] for row in csv.DictReader(read_lines(csv_path))}
        except (KeyError, TypeError, ValueError):
            raise SfgansError(f"{csv_path} must have the columns label_id (an integer) and label_name.") from None
        write_lines(staged / "mapping.txt", [f"{class_id} {name}" for class_id, name in names.items()])
    else:
        names = read_class_names(source)
        write_lines(staged / csv_path.name, ["label_id,label_name", *(f'{i},"{name}"' for i, name in names.items())])
    return max(names) + 1
