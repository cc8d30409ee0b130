"""MS-TCN++: github.com/sj-li/MS-TCN2."""

from sfgans_core import Adapter, Convention, Repair, Workspace

from .common.repairs import NUMPY_ALIASES

TRAIN_SH = {"num_epochs": 100, "num_layers_PG": 11, "num_layers_R": 10, "num_R": 3}


def fill_missing_flags(workspace: Workspace) -> None:
    """Set the flags in `TRAIN_SH` that were not given. They have no default, and the script fails without them."""
    for name, value in TRAIN_SH.items():
        is_missing = workspace.options.get(name) is None and name not in workspace.overrides
        if is_missing and workspace.set_option(name, value):
            workspace.notes.append(f"--{name} has no default, so it is {value}, as in train.sh.")


ADAPTER = Adapter(
    name="mstcn2",
    markers={"model.py": r"class MS_TCN2\b", "batch_gen.py": "class BatchGenerator"},
    outputs=("models", "results", "logs"),
    convention=Convention(last_segment_ends_early=True),
    repairs=(Repair("a stray MS_TCB is a syntax error", "model.py", r"^MS_TCB(?=\s+def )", ""), NUMPY_ALIASES),
    prepare=fill_missing_flags,
)
