"""The codebases that are driven by configuration files, and C2F-TCN. Each case names its data set `mine`."""

import json
import runpy
import shutil

import numpy as np
import yaml

from . import Case

FACT_SMALL = "epoch 2 aux.eval_every 12 aux.print_every 4 Bi.hid_dim 32 Bi.a_dim 16 Bi.f_dim 16 Bi.a_ffdim 16"
FACT_SMALL += " Bi.a_layers 1 Bi.f_layers 2 Bu.f_layers 2 BU.f_layers 2"
LTC_COMMAND = "python run_net.py --cfg configs/Breakfast/LTContext.yaml DATA.PATH_TO_DATA_DIR data/mine OUTPUT_DIR logs"
C2F_FLAGS = "--dataset_name mine --cudad 0 --base_dir mstcn_data/mine/ --num_workers 1"
ASRF_CONFIG = "./result/mine/dataset-mine_split-1/config.yaml"


def install_diffact_data(source, project):
    """Write the GTEA configuration with absolute paths inside `project`, and copy the data set `source`."""
    script = project / "default_configs.py"
    script.write_text(script.read_text().replace("'configs'", repr(str(project / "configs"))))
    config = runpy.run_path(str(script))["params_gtea"]
    config |= {"root_data_dir": str(project / "datasets"), "dataset_name": "mine", "result_dir": str(project / "out")}
    (project / "configs/mine.json").write_text(json.dumps(config))
    for stale_directory in ("out/default", "result/run"):
        (project / stale_directory).mkdir(parents=True)
        (project / stale_directory / "latest.pt").write_text("Resuming from this would fail.")
    return shutil.copytree(source, project / "datasets/mine")


def install_fact_data(source, project):
    """Follow FACT's guide to new data sets."""
    root = shutil.copytree(source, project / "elsewhere/mine")
    config = yaml.safe_load((project / "src/configs/gtea.yaml").read_text())
    paths = {"feature_path": "features", "groundTruth_path": "groundTruth", "split_path": "splits"}
    config |= {key: str(root / part) for key, part in (paths | {"map_fname": "mapping.txt"}).items()}
    config |= {"dataset": "mine", "feature_transpose": True, "bg_class": 0, "average_transcript_len": 30.0}
    (project / "mine.yaml").write_text(yaml.safe_dump(config))
    return root


def install_egoprocel_data(source, project):
    root = shutil.copytree(source, project / "data/egoprocel")
    for part in ("train", "test"):
        (root / f"split1.{part}").write_text((root / f"splits/{part}.split1.bundle").read_text().replace(".txt", ""))
    shutil.rmtree(root / "splits")
    for file in root.glob("features/*.npy"):
        np.save(file, np.load(file).T)
    return root


def install_asrf_data(source, project):
    config = project / ASRF_CONFIG
    config.parent.mkdir(parents=True)
    config.write_text((project / ASRF_CONFIG.replace("mine", "gtea")).read_text().replace("gtea", "mine"))
    return shutil.copytree(source, project / "dataset/mine")


CASES = [
    Case(
        adapter="diffact",
        checkout="DiffAct",
        train="--set num_epochs=2 --set encoder_params.num_f_maps=16 --set decoder_params.num_layers=2 "
        "--set diffusion_params.sampling_timesteps=3 -- python main.py --config configs/mine.json --device 0",
        install_data=install_diffact_data,
        checkpoints="result/run/*.model",
        required_modules=("matplotlib", "scipy", "tensorboard", "tqdm"),
    ),
    *(
        Case(
            adapter="fact",
            label=label,
            checkout="CVPR2024-FACT",
            checkout_path="src",
            train=f"-- python -m src.train --cfg {config} --set aux.gpu 0 split split1 {FACT_SMALL}",
            install_data=install_data,
            checkpoints="log/last.net",
            required_modules=("scipy", "yacs"),
        )
        for label, config, install_data in (
            ("", "mine.yaml", install_fact_data),
            ("-egoprocel", "src/configs/egoprocel.yaml", install_egoprocel_data),
        )
    ),
    Case(
        adapter="ltcontext",
        checkout="LTContext",
        train="--set SOLVER.MAX_EPOCH=1 --set MODEL.LTC.NUM_LAYERS=2 --set MODEL.LTC.NUM_STAGES=2 "
        f"-- {LTC_COMMAND} TRAIN.DATASET mine",
        evaluate=f"-- {LTC_COMMAND} TRAIN.ENABLE False TEST.ENABLE True TEST.DATASET mine TEST.SAVE_RESULT_PATH scores "
        "TEST.CHECKPOINT_PATH logs/LTContext/checkpoints/1/checkpoint_epoch_00001.pyth",
        checkpoints="experiments/**/*.pyth",
        required_modules=(
            "cv2",
            "distinctipy",
            "einops",
            "matplotlib",
            "pandas",
            "simplejson",
            "tensorboard",
            "tqdm",
            "yacs",
        ),
    ),
    Case(
        adapter="asrf",
        checkout="asrf",
        train="--set max_epoch=2 --set n_layers=3 --set n_features=16 --set num_workers=2 "
        f"-- python train.py {ASRF_CONFIG}",
        evaluate=f"-- python save_pred.py {ASRF_CONFIG} test",
        install_data=install_asrf_data,
        checkpoints="result/*.prm",
        required_modules=("matplotlib", "pandas"),
    ),
    Case(
        adapter="c2f-tcn",
        checkout="C2F-TCN",
        train="--set epochs=2 --set max_frames_per_video=400 --set batch_size=4 "
        f"-- python train.py {C2F_FLAGS} --split 1 --chunk_size 2",
        evaluate=f"-- python eval.py {C2F_FLAGS} --compile_result",
        install_data=lambda source, project: shutil.copytree(source, project / "mstcn_data/mine"),
        checkpoints="results/**/last_*.wt",
        required_modules=("pandas",),
    ),
]
