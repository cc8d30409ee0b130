"""LTContext: github.com/LTContext/LTContext."""

from sfgans_core import Adapter, Call, Config, Convention, Repair, SfgansError, Workspace

from .common.checkpoints import find_run_checkpoint
from .common.layouts import EveryClassLayout, get_only_split, read_class_names
from .common.prediction_export import EXPORT, PREDICTIONS, write_exporter

LAST_EPOCH = r"if \1 or cur_epoch + 1 == cfg.SOLVER.MAX_EPOCH:"
LAST_CHECKPOINT = r"\g<0> or cu.get_last_checkpoint(cfg.OUTPUT_DIR, cfg.EXPR_NUM)"
SAVE = rf"\1{EXPORT}(video_name + '.txt', prediction[0].tolist())\n\g<0>"


def load_config(call: Call) -> Config:
    pairs = call.arguments["opts"] or ()
    return Config(call, [call.arguments["cfg_file"]], pairs, defaults="ltc/config/defaults.py")


def read_config(call: Call) -> dict[str, object]:
    config = load_config(call)
    if config["TRAIN.DATASET"] == "assembly101":
        raise SfgansError(
            f"{call.script.path} reads Assembly101 without numpy.load, so sfgans cannot replace its features. "
            "Save each clip in the MS-TCN layout, and give TRAIN.DATASET another name."
        )
    action = "train" if config["TRAIN.ENABLE"] else "predict"
    settings = {key: value for key, value in config.stated.items() if not key.endswith((".ENABLE", "_PATH", "_DIR"))}
    settings["start"] = config["TRAIN.CHECKPOINT_FILE_PATH"]
    return settings | {"action": action, "root": config["DATA.PATH_TO_DATA_DIR"], "split": config["DATA.CV_SPLIT_NUM"]}


def build_predict_arguments(call: Call) -> list[str]:
    return [*call.python.target, *call.python.arguments, "TRAIN.ENABLE", "False", "TEST.ENABLE", "True"]


def prepare_workspace(workspace: Workspace) -> None:
    call, config, (split_name, split) = workspace.call, load_config(workspace.call), get_only_split(workspace)
    fixed = {"TRAIN.ENABLE": call.action == "train", "DATA.PATH_TO_DATA_DIR": workspace.data}
    fixed |= {"DATA.CV_SPLIT_NUM": int(split_name), "OUTPUT_DIR": "experiments", "TEST.SAVE_RESULT_PATH": "experiments"}
    fixed["TEST.CHECKPOINT_PATH"] = ""
    if call.action == "predict":
        requested = config["TEST.CHECKPOINT_PATH"]
        fixed["TEST.CHECKPOINT_PATH"] = find_run_checkpoint(workspace, "experiments", "checkpoint_epoch_*", requested)
        fixed["TEST.ENABLE"] = True
    if not split.train:
        fixed |= {"TRAIN.EVAL_SPLIT": "test", "DATA.DATA_FRACTION": 1.0}
    if initial_checkpoint := config["TRAIN.CHECKPOINT_FILE_PATH"]:
        config.stated["TRAIN.CHECKPOINT_FILE_PATH"] = call.path(initial_checkpoint)
    sizes = {"MODEL.INPUT_DIM": workspace.dim, "MODEL.NUM_CLASSES": len(read_class_names(workspace.source))}
    workspace.arguments = ["--cfg", config.write(workspace, "run.yaml", fixed=fixed, sizes=sizes, seed="RNG_SEED")]
    write_exporter(workspace, config["DATA.FRAME_SAMPLING_RATE"])


ADAPTER = Adapter(
    name="ltcontext",
    markers={"ltc/model/ltcontext.py": r"class LTC\b"},
    scripts={"run_net.py": "{action}"},
    options={},
    data="{root}",
    layout=EveryClassLayout(),
    cuts_names_at_dots=False,
    outputs=("experiments", PREDICTIONS),
    predictions=PREDICTIONS,
    predict=build_predict_arguments,
    convention=Convention(background=(), per_video=True),
    seed=None,
    feature_size=None,
    epochs="SOLVER.MAX_EPOCH",
    repairs=(
        Repair("it fails without a GPU", "*.py", r"(?<=[=] )torch\.cuda\.device_count\(\)", r"max(1, \g<0>)"),
        Repair("it needs lmdb even without Assembly101", "assembly101.py", r"^import lmdb$", ""),
        Repair("it accepts only two data sets", "loader.py", r"_DATASETS\[(\w+)\]", r"_DATASETS.get(\1, Breakfast)"),
        Repair("it may not save the last epoch", "train_net.py", r"if (cu\.is_checkpoint_epoch\(.*\)):", LAST_EPOCH),
        Repair("its test finds no trained model", "test_net.py", r"= cfg\.TEST\.CHECKPOINT_PATH", LAST_CHECKPOINT),
        Repair("it writes no label names", "test_net.py", r"^( +)if cfg\.TEST\.SAVE_PREDICTIONS:", SAVE, required=True),
    ),
    read_config=read_config,
    moves_arguments=False,
    prepare=prepare_workspace,
)
