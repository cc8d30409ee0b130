"""One data set in the canonical format, and in equivalent non-canonical formats."""

import itertools

import numpy as np

from sfgans_core import read_lines, write_lines
from sfgans_core.data.synthetic import write_synthetic

NAMES = ["take.1", "take.2", "two words", "видео 3", "料理", "#5", "a,b"]
ARRAY_CONVERTERS = [
    lambda array: array.astype(">f4"),
    lambda array: np.asfortranarray(array.astype(">f8")),
    lambda array: array.astype("f2"),
    lambda array: array.astype("i2"),
    np.asfortranarray,
    lambda array: array.astype("f8"),
    lambda array: array.astype(">i8"),
]
TEXT_ENCODERS = [
    lambda lines: "\n".join(lines).encode(),
    lambda lines: "\r\n".join(lines).encode("utf-8-sig"),
    lambda lines: ("\n" + "\t\n\n".join(lines) + " \n \n").encode(),
    lambda lines: "".join(f"{line}\r\n" for line in lines).encode("utf-16"),
    lambda lines: "\r".join(lines).encode(),
]
ENTRY_FORMATS = ["{}.txt", "{}", "{}.npy", "./groundTruth/{}.txt"]


def write_clean_dataset(root, **sizes):
    """Write integer values, which every dtype represents exactly, with a constant dimension and unusual names."""
    write_synthetic(root, **sizes)
    names = dict(zip((path.stem for path in sorted(root.glob("features/*"))), NAMES, strict=False))
    for path in sorted(root.glob("features/*")):
        array = np.round(8 * np.load(path)) + 0.0  # with no negative zero
        array[0] = 3
        np.save(path, array)
        for file in (path, root / f"groundTruth/{path.stem}.txt"):
            file.rename(file.with_stem(names.get(file.stem, file.stem)))
    for path in root.glob("splits/*"):
        write_lines(path, [f"{names.get(line[:-4], line[:-4])}.txt" for line in read_lines(path)])
    return root


def denormalize_dataset(root):
    """Rewrite every file under `root`, in any layout, in an equivalent non-canonical format."""
    feature_paths = sorted(root.glob("features/**/*.npy"))
    for index, (path, convert) in enumerate(zip(feature_paths, itertools.cycle(ARRAY_CONVERTERS))):
        np.save(path, convert(np.ascontiguousarray(np.load(path).T)))
        if index % 3 == 0:
            (root / "store").mkdir(exist_ok=True)
            path.symlink_to(path.rename(root / "store" / f"blob{index}").absolute())
    text_paths = [path for path in sorted(root.rglob("*")) if path.suffix in (".txt", ".bundle", ".train", ".test")]
    for path, encode in zip(text_paths, itertools.cycle(TEXT_ENCODERS)):
        lines = read_lines(path)
        if path.suffix == ".bundle":
            lines = [template.format(line[:-4]) for line, template in zip(lines, itertools.cycle(ENTRY_FORMATS))]
        elif path.name.startswith("mapping"):
            lines = [line.replace(" ", "\t") for line in lines]
        path.write_bytes(encode(lines))
    for directory in {path.parent for path in (*feature_paths, *text_paths)}:
        for name in (".DS_Store", "._take.1.npy", "._fold 0.txt", "notes.txt"):
            (directory / name).write_bytes(b"\x00\x05\x16\x07\xff\r\n")
    return root
