"""C2F-TCN: github.com/dipika-singhania/C2F-TCN."""

import re
import shutil

from sfgans_core import Adapter, Convention, Repair, SfgansError, Workspace

from .c2f_layout import CsvLayout, write_mappings
from .common.checkpoints import find_run_checkpoint, remove_action_flag
from .common.repairs import NUMPY_ALIASES

BACKGROUND = ("background", "SIL", "action_start", "action_end")
OVERRIDABLE_KEYS = (
    "epochs",
    "gamma",
    "step_size",
    "batch_size",
    "learning_rate",
    "weight_decay",
    "max_frames_per_video",
)
LAST_EPOCH = r"""\g<0>
\1model.load_state_dict(torch.load(config.output_dir + 'last_' + config.dataset + '_unet.wt', map_location=device))
\1test(model, test_loader, criterion, postprocessor, config, config.epochs, 'last')
\1if not config.epochs:
\1    return model"""
TRAIN_CALL = r"^( +)train\(model, .*\)$"
APPLY_SETTINGS = r"run_settings = {}; config.update(run_settings)\n\g<0>"
CHUNK_SIZES = "config.chunk_size, config.weights = [args.chunk_size], [1]"
FORK = r'\g<0>, multiprocessing_context="fork" if args.num_workers else None'
DUMP_DIRECTORY = r'dump_prefix \+ "predict_" \+ args\.dataset'
LAST_EPOCH_DIRECTORY = r'"last_epoch_split%s" % args.split_number if dump_prefix == "last" else \g<0>'
OUTPUT_DIRECTORY = r"^( *)if args\.out_dir is not None:\s+config\.output_dir = .*"
RESULTS_DIRECTORY = r'\1config.output_dir = "results/split%s/" % (ele if config.split else config.split_number)'
UNUSED_IMPORT = r"^(import (torchvision\b.*|h5py)|from torchvision import transforms|from PIL import Image)$"
UNLESS_USED = r"(?![\s\S]*^(?!import |from )[^#\n]*\b(torchvision|transforms|mdels|h5py|Image)\.)"


def prepare_workspace(workspace: Workspace) -> None:
    call, name = workspace.call, workspace.options["dataset_name"]
    if workspace.overrides.get("ft_file", workspace.options["ft_file"]) not in (None, "features"):
        raise SfgansError(f"sfgans reads only {workspace.source / 'features'}. Link the --ft_file directory there.")
    class_count = write_mappings(workspace.source, workspace.data)
    settings: dict[str, object] = {"feature_size": workspace.dim, "num_class": class_count}
    if not re.search(rf"dataset_name == .{re.escape(name)}.:", call.script.text):
        settings["back_gd"] = list(BACKGROUND)
        workspace.notes.append(f"{call.file} has no settings for {name}, so it uses those of 50salads.")
    settings = {key: value for key, value in settings.items() if f"config.{key}" not in workspace.overrides}
    settings |= {key: workspace.overrides.pop(key) for key in OVERRIDABLE_KEYS if key in workspace.overrides}
    workspace.options["folder"] = "testtime_augmentation" if call.file.name == "eval.py" else "last_epoch"
    if call.file.name == "eval.py":
        settings["split"] = list(workspace.splits)
        if requested := call.given.get("model_checkpoint"):
            workspace.set_option("model_checkpoint", find_run_checkpoint(workspace, "results", "last_*", requested))
        else:
            workspace.notes.append("eval.py uses the epoch that scored best on the test videos.")
    elif call.action == "predict":
        find_run_checkpoint(workspace, "results", f"last_{name}_unet.wt")
        settings["epochs"] = 0
    if not workspace.set_constant("run_settings", settings):
        raise SfgansError(f"{call.script.path} lacks `def model_pipeline(`, before which sfgans sets its `config`.")
    workspace.set_option("base_dir", f"{workspace.data}/")
    remove_action_flag(workspace)
    for directory in (workspace.data / "results", workspace.cwd / "results"):
        directory.mkdir(exist_ok=True)
    for split in workspace.splits:  # The script scores every file in the predictions directory.
        shutil.rmtree(workspace.path(str(call.adapter.predictions), split), ignore_errors=True)


ADAPTER = Adapter(
    name="c2f-tcn",
    markers={"model.py": r"class C2F_TCN\b", "train.py": "supervised_C2FTCN"},
    scripts={"train.py": "{action}", "eval.py": "predict"},
    options={"action": "train", "dataset_name": "breakfast", "base_dir": ".", "split": "all"},
    data="{base_dir}",
    all_splits="all",
    layout=CsvLayout(),
    time_first=lambda workspace: workspace.dim == 256 and workspace.call.file.name != "eval.py",
    cuts_names_at_dots=False,
    outputs=("results",),
    predictions="results/split{split}/{folder}_split{split}",
    convention=Convention(background=BACKGROUND, accepts_short=True),
    feature_size="ft_size",
    epochs="epochs",
    repairs=(
        Repair("it imports packages that it does not use", "*.py", UNUSED_IMPORT + UNLESS_USED, ""),
        Repair("it accepts only three data set names", "*.py", r", choices=\['breakfast', '50salads', 'gtea'\]", ""),
        Repair("it writes inside the data set", "*.py", OUTPUT_DIRECTORY, RESULTS_DIRECTORY, required=True),
        Repair("its sizes and epochs are hard-coded", "*.py", r"^def model_pipeline\(", APPLY_SETTINGS),
        Repair("it saves only epochs selected on test videos", "train.py", TRAIN_CALL, LAST_EPOCH, required=True),
        Repair("the last epoch needs a directory", "train.py", DUMP_DIRECTORY, LAST_EPOCH_DIRECTORY),
        Repair("eval.py fails with --chunk_size", "eval.py", r"config\.chunk_size = args\.chunk_size$", CHUNK_SIZES),
        Repair("its loader needs fork, the default before Python 3.14", "*.py", r"worker_init_fn=_init_fn(?=\))", FORK),
        NUMPY_ALIASES,
    ),
    moves_arguments=False,
    prepare=prepare_workspace,
)
