"""The repairs, callbacks and layouts of the MS-TCN family's adapters, on stub scripts."""

import itertools
from pathlib import Path, PurePath
from types import SimpleNamespace

import numpy as np
import pytest
from checkouts.family import write_fold_dataset
from cli_runner import TRAIN, get_summary_rows
from torch.utils.data import DataLoader

import sfgans_core
from sfgans_core import SfgansError, read_labels
from sfgans_core.plugins.registry import find_adapter
from sfgans_core.plugins.script import Script
from sfgans_core.runs.manifest import Run

TIMESTAMPS_PATH = "data/gtea/groundTruth/gtea_annotation_all.npy"
FOLD_SCRIPT = """
    import argparse, os
    import numpy as np
    parser = argparse.ArgumentParser()
    parser.add_argument('--dataset', choices=['APAS'], default='APAS')
    parser.add_argument('--split', default='all')
    parser.add_argument('--num_epochs', default=1)
    parser.add_argument('--group')
    args = parser.parse_args()
    data = '/nowhere/'
    for fold in '01234' if args.split == 'all' else args.split:
        np.save('loaded' + fold, np.load(os.path.join(data, args.dataset, 'features', 'fold ' + fold, 'video_00.npy')))
"""


def apply_repairs(adapter, file, text):
    script = Script(Path(file), text)
    for repair in find_adapter(adapter).repairs:
        script = repair.apply(PurePath(file), script)
    return script.text


def test_python_2_source_runs(capsys):
    source = (
        'd = {"a": 1}\nn = map(len, d)\nif d:\n    print "%s %d" % (d.keys()[d.values().index(1)], max(n) + max(n))'
    )
    exec(apply_repairs("mstcn", "batch_gen.py", source))
    assert capsys.readouterr().out == "a 2\n"


def test_asrfs_config_finds_its_annotations():
    namespace = {}
    exec(
        apply_repairs("asrf", "libs/config.py", "class C:\n a: int\n def fields(self): return self.__annotations__"),
        namespace,
    )
    assert namespace["C"]().fields() == {"a": int}


@pytest.mark.parametrize("worker_count", [0, 1])
def test_c2f_tcns_loader_accepts_an_unpicklable_function(worker_count):
    source = "DataLoader([7], num_workers=args.num_workers, worker_init_fn=_init_fn)"
    namespace = {
        "DataLoader": DataLoader,
        "args": SimpleNamespace(num_workers=worker_count),
        "_init_fn": lambda worker: None,
    }
    assert list(eval(apply_repairs("c2f-tcn", "train.py", source), namespace)) == [7]


@pytest.mark.parametrize(
    ("adapter", "file", "text"),
    [
        (
            "mstcn",
            "model.py",
            "print('a', 1)\nprint ('b')\nprint = 1\nx = list(d.keys())[0]\ny = np.float32(np.int64(1))",
        ),
        ("asformer", "eval.py", "import seaborn as sns\nsns.set()"),
        ("dtgrm", "main.py", "args = parser.parse_args()\nsample_rate = 3"),
    ],
)
def test_repairs_do_not_change_valid_code(adapter, file, text):
    assert apply_repairs(adapter, file, text) == text


@pytest.mark.parametrize(("branch", "stride"), [("gtea", 3), ("50salads", 1)])
def test_one_timestamp_is_sampled_for_each_strided_training_segment(project, branch, stride):
    project.edit(
        "main.py", "lr = 0.5", f"sample_rate = 1\nif args.dataset == '{branch}':\n    sample_rate = 3\nlr = 0.5"
    )
    result, other = project.run("--adapter timestamp"), project.run("--adapter timestamp --original --seed 4")
    timestamps = np.load(project.folder(result) / TIMESTAMPS_PATH, allow_pickle=True).item()
    assert timestamps == np.load(project.folder(other) / TIMESTAMPS_PATH, allow_pickle=True).item()
    assert sorted(timestamps) == sorted((project.data / "splits/train.split1.bundle").read_text().split())
    for file, frames in timestamps.items():
        segments = itertools.groupby(read_labels(project.data, Path(file).stem)[::stride])
        segment_of_frame = [index for index, (_, labels) in enumerate(segments) for _ in labels]
        assert [segment_of_frame[frame] for frame in frames] == sorted(set(segment_of_frame))
    assert "seeded timestamp" in get_summary_rows(result, "Note")[0] and not Path(TIMESTAMPS_PATH).exists()


def test_existing_timestamps_are_used_unchanged(project):
    np.save(TIMESTAMPS_PATH, {"video_00.txt": [1, 5]})
    project.edit(
        "main.py",
        "lr = 0.5",
        f"lr = np.load('{TIMESTAMPS_PATH}', allow_pickle=True).item()\nargs.dataset += ''\nprint(lr)",
    )
    result = project.run("--adapter timestamp", TRAIN)
    assert result.stdout == "{'video_00.txt': [1, 5]}\n" and not get_summary_rows(result, "Note")


@pytest.mark.parametrize("shared", [False, True])
def test_each_fold_has_its_own_generator_in_one_process(project, shared):
    root = write_fold_dataset(project.data, project.root)
    for fold in range(1, 5) if shared else ():
        (root / f"features/fold {fold}").rename(root / f"unused{fold}")
        (root / f"features/fold {fold}").symlink_to("fold 0")
    project.write("train_experiment.py", FOLD_SCRIPT)
    result = project.run(
        "--adapter online-mstcn2 --steps 2 --set data=data", "python train_experiment.py --dataset mine"
    )
    run = Run.from_directory(project.folder(result))
    for fold in "01234":
        info = sfgans_core.load_generator(run.verify_generator(fold)).info
        test, validation = (
            {Path(line).stem for line in (root / f"folds/fold {k % 5}.txt").read_text().split()}
            for k in (int(fold), int(fold) + 1)
        )
        assert set(info.selected_on) == validation and len(info.fitted_on) == 8 - len(test | validation)
        assert not test & set(info.fitted_on)
        project.assert_encoded({"video_00": np.load(run.folder / f"loaded{fold}.npy")}, 1, run.verify_generator(fold))


def test_the_fold_layout_reads_the_ground_truth_and_rejects_ambiguous_names(project):
    root, layout = write_fold_dataset(project.data, project.root), find_adapter("online-mstcn2").layout
    assert layout.read_truth(root, "0") == sfgans_core.Layout().read_truth(project.data, "1")
    (root / "folds/fold 3.txt").rename(root / "folds/fold 3 of 2021.txt")
    with pytest.raises(SfgansError, match="with 0 in its name, not 2"):
        layout.read_split(root, "0")


def test_an_evaluation_of_all_splits_reads_each_splits_run(project):
    project.edit(
        "eval.py",
        'os.listdir("./results/" + args.dataset + "/split_" + args.split)',
        "__import__('glob').glob('results/gtea/*/*')",
    )
    project.run(
        "--adapter asformer --steps 1",
        "bash -c 'for s in 1 2 3; do for a in train predict; do python main.py --action $a --split $s; done; done'",
    )
    assert project.sfgans("run --adapter asformer -- python eval.py --split 0").stdout == "evaluated 6\n"
