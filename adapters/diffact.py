"""DiffAct: github.com/Finspire13/DiffAct."""

from sfgans_core import Adapter, Call, Config, Convention, Repair, Workspace

from .common.checkpoints import find_run_checkpoint, remove_action_flag
from .common.layouts import EveryClassLayout, get_only_split
from .common.repairs import NUMPY_ALIASES

OPTIONAL_KEYS = {
    "result_dir": "result",
    "log_train_results": True,
    "soft_label": None,
    "postprocess.type": None,
    "postprocess.value": None,
    "encoder_params.use_instance_norm": False,
    "diffusion_params.detach_decoder": False,
}
TEST_ONLY = r"""\1if num_epochs == 0:
\1    for k, v in self.test(test_test_dataset, 'decoder-agg', device, label_dir, result_dir).items():
\1        print(f'Epoch {restore_epoch} - decoder-agg-Test-{k} {v}')
\g<0>"""
LAST_EPOCH = "if epoch % log_freq == 0 or epoch == num_epochs - 1:"
LOADTXT_CALL = r"(\.bundle'\), dtype=str)\)"
LOADTXT_OPTIONS = r"\1, ndmin=1, delimiter='/', comments=None, encoding='utf-8')"


def load_config(call: Call) -> Config:
    return Config(call, [call.arguments.get("config")], base=OPTIONAL_KEYS)


def prepare_workspace(workspace: Workspace) -> None:
    data = workspace.data
    fixed: dict[str, object] = {"root_data_dir": data.parent, "dataset_name": data.name}
    fixed |= {"split_id": get_only_split(workspace)[0], "result_dir": "result", "naming": "run"}
    if workspace.call.action == "predict":
        find_run_checkpoint(workspace, "result/run", "latest.pt")  # The script resumes from this file.
        fixed["num_epochs"] = 0
    sizes = {"encoder_params.input_dim": workspace.dim}
    workspace.set_option("config", load_config(workspace.call).write(workspace, "run.json", fixed=fixed, sizes=sizes))
    remove_action_flag(workspace)


ADAPTER = Adapter(
    name="diffact",
    markers={"model.py": r"class ASDiffusionModel\b", "main.py": "load_config_file"},
    scripts={"main.py": "{action}"},
    options={"action": "train"},
    data="{root_data_dir}/{dataset_name}",
    split="{split_id}",
    layout=EveryClassLayout(),
    reloads=False,
    outputs=("result",),
    predictions="result/run/prediction",
    convention=Convention(last_segment_ends_early=True),
    seed=None,
    feature_size=None,
    repairs=(
        Repair("it may not save or test the last epoch", "main.py", r"if epoch % log_freq == 0:", LAST_EPOCH),
        Repair("it cannot test without training", "main.py", r"^( +)for epoch in range\(", TEST_ONLY, required=True),
        Repair("each test reseeds from the clock", "model.py", r"1000 \* Time\.time\(\)", "np.random.randint(2**16)"),
        Repair("it misparses a one-video list, and names with a space or #", "main.py", LOADTXT_CALL, LOADTXT_OPTIONS),
        Repair("SciPy's mode is now a scalar", "utils.py", r"\bmode\.mode\[0\]", "np.ravel(mode.mode)[0]"),
        NUMPY_ALIASES,
    ),
    read_config=lambda call: load_config(call).stated,
    moves_arguments=False,
    prepare=prepare_workspace,
)
