"""MS-TCN: github.com/yabufarha/ms-tcn. Its source is Python 2."""

from sfgans_core import Adapter, Repair

from .common.repairs import NUMPY_ALIASES

ADAPTER = Adapter(
    name="mstcn",
    markers={
        "model.py": r"class MultiStageModel\b",
        # Its forks pass more arguments to Trainer, or read timestamps.
        "main.py": r"Trainer\(num_stages, num_layers, num_f_maps, features_dim,",
        "batch_gen.py": r"(?s)\A(?!.*_annotation_all)",
    },
    repairs=(
        Repair("Python 2 print statements", "*.py", r"^([ \t]*)print[ \t]+(?![ \t(>=])([^#\n]+)$", r"\1print(\2)"),
        Repair("a Python 3 map can be read only once", "batch_gen.py", r"= (map\(len, \w+\))", r"= list(\1)"),
        Repair("Python 3 dict views have no index", "*.py", r"(\w+\.(?:keys|values)\(\))(?=\[|\.index)", r"list(\1)"),
        NUMPY_ALIASES,
    ),
)
