"""The built-in MS-TCN++ in `reference/`."""

import sys

from sfgans_core import Adapter

ADAPTER = Adapter(
    name="reference",
    markers={"segmenter.py": "built-in MS-TCN"},
    scripts={"segmenter.py": "{action}"},
    options={"action": "train", "data": ".", "split": "1"},
    data="{data}",
    cuts_names_at_dots=False,
    predictions="results/split_{split}",
    feature_size=None,
    epochs="epochs",
)


def command(data: str, split: str, device: str | None, precision: str) -> list[str]:
    """Return the command that trains the segmenter on `split` of the data set `data`."""
    flags = ["--action=train", f"--data={data}", f"--split={split}", f"--precision={precision}"]
    if device:
        flags.append(f"--device={device}")
    return [sys.executable, "-m", f"{__package__}.reference.segmenter", *flags]
