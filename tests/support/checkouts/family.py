"""The MS-TCN family, and the online MS-TCN++."""

import itertools
import shutil

import numpy as np

from sfgans_core import read_lines

from . import Case

FLAGS = "--dataset=mine --split=1"
SMALL_MODEL = "--set num_epochs=2 --set num_layers=3 --set num_f_maps=16"
ONLINE_ARGUMENTS = (
    "--set data=data -- python train_experiment.py --dataset mine --network MS-TCN2 --num_epochs 2 "
    "--num_layers_PG 3 --num_layers_R 3 --num_R 1 --num_f_maps 16 --split 0"
)


def write_fold_dataset(source, project):
    """Fold 0 has the test videos. All of fold 1 is the validation set, since it has under 12 videos."""
    root = project / "data" / "mine"
    (root / "folds").mkdir(parents=True)
    (root / "transcriptions_gestures").mkdir()
    train, test = (read_lines(source / f"splits/{part}.split1.bundle") for part in ("train", "test"))
    for index, videos in enumerate([test, *(train[start::4] for start in range(4))]):
        (root / f"folds/fold {index}.txt").write_text("".join(f"{video}\n" for video in videos))
        (root / f"folds/std_params_fold_{index}.csv").write_text(",0\nmax,1\nmin,0\nmean,0\nstd,1\n")
        shutil.copytree(source / "features", root / f"features/fold {index}")
    for name in ("gestures", "tools"):
        shutil.copy(source / "mapping.txt", root / f"mapping_{name}.txt")
    for video in train + test:
        labels = (source / "groundTruth" / video).read_text().split()
        segments = [list(frames) for _, frames in itertools.groupby(np.arange(len(labels)), labels.__getitem__)]
        lines = (f"{frames[0]} {frames[-1]} {labels[frames[0]]}\n" for frames in segments)
        (root / "transcriptions_gestures" / video).write_text("".join(lines))
    return root


CASES = [
    Case(
        adapter="mstcn2",
        checkout="MS-TCN2",
        train="--set num_epochs=2 --set num_layers_PG=3 --set num_f_maps=16 -- bash train.sh mine 1",
        evaluate="-- bash test_epoch.sh mine 1 2",
        required_modules=("loguru",),
    ),
    Case(
        adapter="mstcn",
        checkout="ms-tcn",
        train=f"{SMALL_MODEL} -- python main.py --action=train {FLAGS}",
        evaluate=f"-- python eval.py {FLAGS}",
    ),
    Case(
        adapter="asformer",
        checkout="ASFormer",
        train=f"{SMALL_MODEL} -- python main.py --action=train {FLAGS}",
        evaluate="-- python eval.py --dataset=mine --split=0",
        required_modules=("scipy", "matplotlib"),
    ),
    Case(
        adapter="dtgrm",
        checkout="DTGRM",
        train=f"{SMALL_MODEL} -- python main.py --action=train {FLAGS} --num_stages=2",
        evaluate=f"-- python eval.py {FLAGS}",
        required_modules=("scipy",),
    ),
    Case(
        adapter="timestamp",
        checkout="TimestampActionSeg",
        train=f"{SMALL_MODEL} -- python main.py --action=train {FLAGS}",
        evaluate=f"-- python main.py --action=predict {FLAGS}",
        required_modules=("tensorboard", "xlsxwriter"),
    ),
    *(
        Case(
            adapter="online-mstcn2",
            label=label,
            checkout="Real-Online-MSTCN-",
            train=ONLINE_ARGUMENTS + flags,
            install_data=write_fold_dataset,
            split="0",
            required_modules=("pandas", "scipy", "sklearn", "termcolor", "tqdm"),
        )
        for label, flags in (("-offline", ""), ("-online", " --offline_mode '' --window_dim 2"))
    ),
]
