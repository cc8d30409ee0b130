"""ASRF: github.com/yiskw713/asrf."""

from sfgans_core import Adapter, Call, Config, Convention, Repair, Workspace

from .asrf_layout import ArrayLayout, write_lists_and_arrays
from .common.checkpoints import find_run_checkpoint
from .common.layouts import get_only_split
from .common.prediction_export import EXPORT, PREDICTIONS, write_exporter

STRIDES = {"50salads": 2}
COMPOSE = """class Compose(list):
    def __call__(self, value):
        return __import__("functools").reduce(lambda value, step: step(value), self, value)"""
EXPORT_CALL = rf"""\g<0>
\1{EXPORT}(sample["feature_path"][0], \2[0])"""
CONCAT_CALL = r"pd.concat([log, \1.to_frame().T], ignore_index=True)"
ANNOTATIONS = "type(self).__annotations__"
POSTPROCESSOR_CALL = r"^( +)(refined_output_cls|refined_pred) = postprocessor\([^()]*\)"


def load_config(call: Call) -> Config:
    return Config(call, [call.arguments["config"]], defaults="libs/config.py")


def read_config(call: Call) -> dict[str, object]:
    config = load_config(call)
    return config.stated | {key: config[key] for key in ("dataset_dir", "dataset", "split")}


def prepare_workspace(workspace: Workspace) -> None:
    call, config, data = workspace.call, load_config(workspace.call), workspace.data
    write_lists_and_arrays(workspace, call.path(config["csv_dir"]) / data.name, config["param_search"])
    fixed = {"dataset_dir": data.parent, "csv_dir": data.parent, "dataset": data.name}
    fixed["split"] = int(get_only_split(workspace)[0])
    file = config.write(workspace, "result/config.yaml", fixed=fixed, sizes={"in_channel": workspace.dim})
    arguments = (file if argument == call.given["config"] else argument for argument in workspace.arguments)
    # The commands in ASRF's README end with the argument `test`, which its scripts no longer accept.
    workspace.arguments = [argument for argument in arguments if argument != "test"]
    if call.action == "predict":
        checkpoint = find_run_checkpoint(workspace, "result", "final_model.prm", call.given.get("model"))
        workspace.set_option("model", checkpoint)
    write_exporter(workspace, STRIDES.get(data.name, 1))


ADAPTER = Adapter(
    name="asrf",
    markers={"libs/models/tcn.py": r"class ActionSegmentRefinementFramework\b"},
    scripts={"train.py": "train", "evaluate.py": "predict", "save_pred.py": "predict"},
    options={},
    data="{dataset_dir}/{dataset}",
    layout=ArrayLayout(),
    cuts_names_at_dots=False,
    outputs=("result", PREDICTIONS),
    predictions=PREDICTIONS,
    predict=lambda call: [call.python.target[0].removesuffix("train.py") + "evaluate.py", call.given["config"]],
    convention=Convention(last_segment_ends_early=True, strides=STRIDES),
    feature_size=None,
    epochs="max_epoch",
    repairs=(
        Repair("it needs torchvision only for Compose", "*.py", r"^from torchvision\.\S+ import Compose$", COMPOSE),
        Repair("pandas removed DataFrame.append", "train.py", r"log\.append\((\w+), ignore_index=True\)", CONCAT_CALL),
        Repair("Python 3.14 removed self.__annotations__", "libs/config.py", r"\bself\.__annotations__", ANNOTATIONS),
        Repair("it cannot score only background", "metric.py", r"/ float\((self\.tp\[i\] \+ .*)\)", r"/ max(1, \1)"),
        Repair("NumPy 1.24 to 1.26 lack np.bool", "metric.py", r"dtype=np\.bool\b", "dtype=bool"),
        Repair("it accepts only three data set names", "libs/*.py", r"\bdataset in dataset_names$", "True"),
        Repair("it writes no label names", "*.py", POSTPROCESSOR_CALL, EXPORT_CALL, required=True),
    ),
    read_config=read_config,
    moves_arguments=False,
    prepare=prepare_workspace,
)
