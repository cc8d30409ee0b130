"""FACT: github.com/ZijiaLewisLu/CVPR2024-FACT."""

from sfgans_core import Adapter, Call, Config, Convention, Repair, SfgansError, Workspace

from .common.checkpoints import find_run_checkpoint
from .common.layouts import get_only_split
from .common.prediction_export import EXPORT, PREDICTIONS, write_exporter
from .fact_layout import FactLayout, get_data_root, is_time_first, stage_dataset

FINAL_PRINT = r"^( +)print\(f'Best Checkpoint"
LAST_EPOCH = rf"""\1if cfg.epoch:
\1    net.save_model("log/last.net")
\1else:  # the tables of positions grow with the longest video
\1    tables = {{k: v for k, v in net.state_dict().items() if k.endswith("_pe.pe")}}
\1    net.load_state_dict({{**torch.load("log/last.net", map_location="cpu"), **tables}})
\1last_ckpt = evaluate(global_step - 1, net, testloader, run, savedir)
\1for video in last_ckpt.videos.values():
\1    {EXPORT}(video.vname, video.pred_label)
\1best_ckpt = best_ckpt or last_ckpt
\g<0>"""
OPTIONAL_WANDB = "wandb = __import__('wandb') if 'WANDB_MODE' in __import__('os').environ else None"
WANDB_MODE = 'mode=os.environ.get("WANDB_MODE", "disabled")'


def load_config(call: Call) -> Config:
    if call.file.name == "eval.py":
        raise SfgansError(
            f"{call.script.path} tests only the published weights, which were trained on the original features. "
            "To test a run, add --action=predict before the other flags of its train command."
        )
    pairs = call.arguments["set_cfgs"] or ()
    return Config(call, call.arguments["cfg_file"], pairs, defaults="configs/default.py")


def read_config(call: Call) -> dict[str, object]:
    config = load_config(call)
    if config["aux.debug"]:
        raise SfgansError(f"With aux.debug, {call.script.path} trains on the test videos. Set it to False.")
    return config.stated | {"root": str(get_data_root(config)), "number": str(config["split"]).removeprefix("split")}


def prepare_workspace(workspace: Workspace) -> None:
    config = load_config(workspace.call)
    if config["FACT.trans"] and not get_only_split(workspace)[1].train:
        raise SfgansError("With FACT.trans the model reads each video's ground truth, so it cannot segment new videos.")
    if config["aux.resume"] not in ("", "max"):
        config.stated["aux.resume"] = workspace.call.path(config["aux.resume"])
    fixed = stage_dataset(workspace, config)
    if workspace.call.action == "predict":
        find_run_checkpoint(workspace, "log", "last.net")
        fixed |= {"epoch": 0, "aux.resume": "", "aux.mark": "predict"}
    workspace.arguments = ["--cfg", config.write(workspace, "run.yaml", fixed=fixed)]
    (workspace.cwd / "log").mkdir(exist_ok=True)
    write_exporter(workspace)


ADAPTER = Adapter(
    name="fact",
    markers={"models/blocks.py": r"class FACT\b", "train.py": "setup_cfg"},
    scripts={"train.py": "{action}", "eval.py": "predict"},
    options={"action": "train"},
    data="{root}",
    split="{number}",
    layout=FactLayout(),
    time_first=lambda workspace: is_time_first(load_config(workspace.call)),
    cuts_names_at_dots=False,
    reloads=False,
    outputs=("log", PREDICTIONS),
    predictions=PREDICTIONS,
    convention=Convention(background_in_accuracy=False, accepts_short=True, cuts_truth=True),
    seed=None,
    feature_size=None,
    epochs="epoch",
    repairs=(
        Repair("it needs CUDA", "train.py", r"\.cuda\(\)", '.to("cuda" if torch.cuda.is_available() else "cpu")'),
        Repair("it needs wandb even with uploads off", "train.py", r"^import wandb$", OPTIONAL_WANDB),
        Repair("it uploads to wandb by default", "train.py", r'mode="offline" if .* else "online"', WANDB_MODE),
        Repair("it neither saves nor tests the last epoch", "train.py", FINAL_PRINT, LAST_EPOCH, required=True),
    ),
    read_config=read_config,
    moves_arguments=False,
    prepare=prepare_workspace,
)
