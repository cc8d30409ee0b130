"""How a codebase, its arguments and its data set are staged in a run directory."""

import shutil

import pytest
from cli_runner import PREDICT, TRAIN, get_summary_rows, snapshot_directory

from sfgans_core.data.layout import read_split


def test_an_edited_default_selects_the_split(project):
    project.edit("main.py", '"--split", default="1"', '"--split", default="2"')
    assert get_summary_rows(project.run("--steps 2", "python main.py"), "Data") == ["data/gtea, split 2"]


@pytest.mark.parametrize(
    "command", ["python -m main", "python -u ./main.py", "env A=1 python main.py", "python copy.py"]
)
def test_equivalent_commands_are_detected(project, command):
    shutil.copy("main.py", "copy.py")
    project.assert_encoded(project.read_received(project.run("", command))[0])


def test_seed_and_constants_apply_to_training_and_prediction(project):
    result = project.run("--seed 3 --set lr=0.125 --set width=8")
    settings = project.read_received(project.run_next_command(result), "predict")[1]
    for received in (settings, settings["trained"]):
        assert (received["seed"], received["lr"], received["width"]) == (3, 0.125, 8)
    assert settings["draw"] != project.read_received(project.run())[1]["draw"]


def test_repairs_apply_only_where_needed_and_skip_stale_bytecode(project):
    assert get_summary_rows(project.run("--seed 1"), "Repaired") == []
    project.edit("model.py", "    def label", "MS_TCB    def label")
    assert get_summary_rows(project.run("--seed 1 --overwrite"), "Repaired") == [
        "model.py: a stray MS_TCB is a syntax error"
    ]
    project.edit("model.py", "action_1", "action_2")
    predicted = project.run("", PREDICT)
    assert "action_2" in next((project.root / get_summary_rows(predicted, "Predictions")[0]).iterdir()).read_text()
    assert "Changed since the training: model.py." in get_summary_rows(predicted, "Note")


@pytest.mark.parametrize("path", ["notes/extra.txt", "../outside.txt", ".hidden"])
def test_relative_path_arguments_resolve_to_the_same_content(project, path):
    project.write(path, "found")
    assert project.read_received(project.run("", f"{TRAIN} --extra {path}"))[1]["extra"] == "found"


def test_a_write_to_the_staged_data_does_not_modify_the_data_set(project):
    project.edit("main.py", "lr = 0.5", "lr = 0.5; open('data/gtea/groundTruth/new', 'w'); open('data/gtea/new', 'w')")
    before = snapshot_directory(project.root)
    project.run()
    assert snapshot_directory(project.root) == before


@pytest.mark.parametrize("transform_text", [lambda t: t.rstrip(), lambda t: "\ufeff" + t.replace("\n", "\r\n\r\n")])
def test_no_video_is_dropped_from_an_unnormalized_list(project, transform_text):
    path = project.data / "splits/train.split1.bundle"
    path.write_bytes(transform_text(path.read_text()).encode())
    assert set(project.read_received(project.run())[0]) == set(read_split(project.data, 1).train)


def test_a_dotted_video_name_is_rejected_if_the_repair_does_not_match(project):
    project.edit("batch_gen.py", '.split(".")[0]', '.partition(".")[0]')
    name = read_split(project.data, 1).train[0]
    (project.data / f"features/{name}.npy").rename(project.data / "features/take.2.npy")
    project.edit("data/gtea/splits/train.split1.bundle", name, "take.2")
    assert "truncates a video name at the first dot" in project.run_expecting_error()


def test_data_replaces_the_data_set_that_the_script_names(project):
    moved = shutil.move(project.data, project.root.parent / "moved")
    result = project.run(f"--data {moved} --split 1")
    assert set(project.read_received(project.run_next_command(result), "predict")[0]) == set(read_split(moved, 1).test)


def test_the_scripts_help_needs_no_data(project):
    shutil.rmtree(project.data)
    assert "--features_dim" in project.run("", "python main.py --help").stdout


def test_prediction_rejects_a_changed_mapping(project):
    project.run()
    project.write("data/gtea/mapping.txt", "0 action_1\n1 background\n2 action_2\n")
    assert "mapping.txt has changed" in project.run_expecting_error("", PREDICT)


def test_prediction_restages_an_edited_file_unless_training_rewrote_it(project):
    project.edit("main.py", "lr = 0.5", "lr = 0.5; args.action == 'train' and open('kept.txt', 'w').write('trained')")
    for text, command in (("one", TRAIN), ("two", PREDICT)):
        project.write("x.txt", text)
        project.write("kept.txt", text)
        result = project.run("", f"{command} --extra x.txt")
    assert project.read_received(result, "predict")[1]["extra"] == "two"
    assert (project.folder(result) / "kept.txt").read_text() == "trained"
