"""Goldbraikh et al.'s MS-TCN++ with a bounded future: github.com/OriMeiraz/Real-Online-MSTCN-."""

from sfgans_core import Adapter, Call, Convention, Repair, Workspace

from .common.repairs import NUMPY_ALIASES
from .online_layout import FoldLayout

EXPORT = r"""\g<0>
\1for video, labels in zip(list_of_vids, recognition1_list) if is_test else ():
\1    folder = os.path.join("results", "split_%s" % batch_gen.split_num)
\1    os.makedirs(folder, exist_ok=True)
\1    with open(os.path.join(folder, video.split(".")[0]), "w") as file:
\1        file.write("### Frame level recognition: ###\\n" + " ".join(labels) + "\\n")"""
OPTIONAL_WANDB = "wandb = __import__('wandb') if any(a.startswith('--up') for a in __import__('sys').argv) else None"


def read_config(call: Call) -> dict[str, object]:
    """The data root is the constant `data`, and `--num_epochs=0` only predicts."""
    return {"root": call.constant("data"), "action": "predict" if call.arguments["num_epochs"] == "0" else "train"}


def build_predict_arguments(call: Call) -> list[str]:
    return [*call.python.target, *call.parser.with_option(call.python.arguments, "num_epochs", 0)]


def prepare_workspace(workspace: Workspace) -> None:
    workspace.overrides.pop("data", None)
    workspace.set_constant("data", str(workspace.data.parent))
    if workspace.options["group"] is None:  # It names the model's directory, and defaults to the start time.
        workspace.set_option("group", "run")
    if workspace.call.action == "predict":
        workspace.overrides.pop("num_epochs", None)
        workspace.set_constant("summaries_dir", "summaries/predict")
    elif workspace.wants_last_epoch:  # The script keeps the best validated epoch, so validate only the last.
        workspace.overrides["eval_rate"] = workspace.overrides.get("num_epochs", int(workspace.options["num_epochs"]))


ADAPTER = Adapter(
    name="online-mstcn2",
    markers={"model.py": r"class MST_TCN2\b", "train_experiment.py": "--offline_mode"},
    scripts={"train_experiment.py": "{action}"},
    options={"dataset": "APAS", "split": "all"},
    data="{root}/{dataset}",
    all_splits="all",
    layout=FoldLayout(),
    outputs=("models", "summaries", "results"),
    predictions="results/split_{split}",
    predict=build_predict_arguments,
    convention=Convention(last_segment_ends_early=True, per_video=True, accepts_short=True),
    repairs=(
        Repair("it writes no frame predictions", "Trainer.py", r'^( +)print\("gestures results"\)$', EXPORT),
        Repair("it cannot test without training", "Trainer.py", r"(best_valid_results =) None", r"\1 {'epoch': 0}"),
        Repair("it needs wandb even with uploads off", "Trainer.py", r"^import wandb$", OPTIONAL_WANDB),
        Repair("it accepts only the data set APAS", "train_experiment.py", r"choices=\['APAS'\], ", ""),
        Repair("it supports only APAS's layout", "train_experiment.py", r'args\.dataset == "APAS"', "True"),
        NUMPY_ALIASES,
    ),
    read_config=read_config,
    prepare=prepare_workspace,
)
