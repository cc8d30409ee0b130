"""The hook, in any program that calls `np.load`, with no adapter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_runner import TRAIN, get_error_output, get_summary_rows

IN_PLACE_OPTIONS = "--adapter none --data data/gtea --split 1"
VIDEO = "data/gtea/features/video_00.npy"
SAVE_LOADED_ARRAY = f"import numpy as np; np.save('loaded.npy', np.load('{VIDEO}'))"


def assert_loaded_encoded(project):
    project.assert_encoded({"video_00": np.load(project.root / "loaded.npy")})


def find_python(version):
    """Return an interpreter from PATH or pyenv, or skip the test."""
    for candidate in [shutil.which(f"python{version}"), *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]:
        if candidate and subprocess.run([candidate, "-c", ""], capture_output=True).returncode == 0:
            return candidate
    pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize(
    "load",
    [
        "np.load(Path(video))",
        "np.load(video.encode())",
        "np.load(file=video, allow_pickle=True)",
        "np.load(open(video, 'rb'))",
        "np.load(os.fdopen(os.open(video, os.O_RDONLY), 'rb'))",
        "np.load(video, mmap_mode='r')",
        "np.load(video, 'c')",
        "np.load(os.symlink(os.path.abspath(video), 'soft') or 'soft')",
        "np.load(os.link(video, 'hard') or 'hard')",
        "load(video)",
    ],
)
def test_each_kind_of_load_argument_is_encoded(project, load):
    lines = ["import os", "from pathlib import Path", "import numpy as np", "from numpy import load"]
    project.write("any.py", "\n".join([*lines, f"video = '{VIDEO}'", f"np.save('loaded.npy', {load})"]))
    result = project.run(IN_PLACE_OPTIONS, "python any.py")
    assert "runs in place" in result.stderr.splitlines()[0]
    assert_loaded_encoded(project)


def test_non_feature_files_load_unchanged(project):
    shutil.copy(VIDEO, "data/gtea/video_00.npy")
    np.save("data/gtea/groundTruth/stamps.npy", {"a": [1]})
    np.savez("data/gtea/features/bundle.npz", a=[2])
    project.write(
        "any.py",
        f"""
        import io, numpy as np
        np.load('{VIDEO}')
        np.save('copy.npy', np.load('data/gtea/video_00.npy'))
        assert np.load('data/gtea/groundTruth/stamps.npy', allow_pickle=True).item() == {{'a': [1]}}
        assert np.load('data/gtea/features/bundle.npz')['a'] == [2]
        np.save('memory.npy', np.load(io.BytesIO(open('copy.npy', 'rb').read())))
        try:
            np.load('data/gtea/features/missing.npy')
        except FileNotFoundError:
            print('as usual')
        """,
    )
    assert project.run(IN_PLACE_OPTIONS, "python any.py").stdout == "as usual\n"
    np.testing.assert_array_equal(np.load("memory.npy"), project.original("video_00"))


def test_a_write_to_a_mapped_load_modifies_neither_the_file_nor_the_cache(project):
    project.write("any.py", f"import numpy as np; a = np.load('{VIDEO}', 'r+'); a[:] = 0; del a; {SAVE_LOADED_ARRAY}")
    project.run(IN_PLACE_OPTIONS, "python any.py")
    assert_loaded_encoded(project)


@pytest.mark.parametrize(
    "command",
    ["python -m pack.any", "sh -c 'cd . && python pack/any.py'", f'python -c "{SAVE_LOADED_ARRAY}"', "./pack/any.py"],
)
def test_each_python_invocation_is_hooked(project, command):
    project.write("pack/any.py", f"#!/usr/bin/env python\n{SAVE_LOADED_ARRAY}")
    os.chmod("pack/any.py", 0o755)
    project.run("--features data/gtea/features", command)
    assert_loaded_encoded(project)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("command", ["python any.py", "python -m any"])
def test_workers_get_features_and_constants(project, method, command):
    source = f"""
        import multiprocessing, numpy as np
        scale = 0
        def load_scaled(path):
            return scale * np.load(path)
        if __name__ == '__main__':
            with multiprocessing.get_context('{method}').Pool(2) as pool:
                np.save('loaded.npy', pool.map(load_scaled, ['{VIDEO}'] * 4)[-1])
        """
    project.write("any.py", source)
    assert get_summary_rows(project.run(f"{IN_PLACE_OPTIONS} --set scale=1", command), "Loads") == [
        "4 encoded, from 1 video"
    ]
    assert_loaded_encoded(project)
    assert "scale = 0\n" in Path("any.py").read_text()


def test_spawned_workers_of_a_known_codebase_get_its_repairs_and_constants(project):
    project.edit("model.py", "    def label", "MS_TCB    def label")
    project.write(
        "main.py",
        f"""
        import multiprocessing, numpy as np, model
        scale = 0
        def load_scaled(path):
            return scale * np.load(path)
        if __name__ == '__main__':
            with multiprocessing.get_context('spawn').Pool(1) as pool:
                np.save('loaded.npy', pool.apply(load_scaled, ['{VIDEO}']))
        """,
    )
    project.assert_encoded({"video_00": np.load(project.folder(project.run("--set scale=1")) / "loaded.npy")})


@pytest.mark.parametrize("version", ["3.6", "3.7", "3.11", "3.12", "3.13", "3.14"])
def test_the_hook_runs_on_a_python_without_sfgans(project, version):
    # A stub of NumPy, which that Python may lack: it returns a file's bytes.
    project.write(
        "numpy.py",
        """
        from types import SimpleNamespace as Names
        load = lambda path, mmap_mode=None: open(path, 'rb').read()
        lib = Names(npyio=Names(), format=Names(read_array=lambda file: file.read()))
        """,
    )
    project.write("any.py", f"import numpy\nname = 'no'\nopen(name, 'wb').write(numpy.load('{VIDEO}'))")
    project.run(f"{IN_PLACE_OPTIONS} --set name=loaded.npy", f"{find_python(version)} any.py")
    assert_loaded_encoded(project)


def test_python_2_is_rejected(project):
    result = project.run(IN_PLACE_OPTIONS, f"{find_python('2.7')} -c 'print 1'", status=1)
    assert "Python 3.6 or later" in result.stderr and result.stdout == ""


def test_the_hook_preserves_the_process_state(project, monkeypatch):
    project.write("site/sitecustomize.py", "import builtins; builtins.CHAINED = True")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"))
    project.write(
        "any.py",
        f"""
        import random, sys
        seed = 1
        print(CHAINED, __name__, 'numpy' in sys.modules, sys.path, sys.argv[1:], sys.flags.optimize)
        import numpy as np
        random.seed(seed), np.random.seed(seed)
        np.load('{VIDEO}')
        print(random.random(), np.random.rand(), 'torch' in sys.modules)
        """,
    )
    expected = subprocess.check_output([sys.executable, "-O", "any.py", "a b"], text=True)
    assert project.run(IN_PLACE_OPTIONS, "python -O any.py 'a b'").stdout == expected
    assert project.run(f"{IN_PLACE_OPTIONS} --seed 1", "python -O any.py 'a b'").stdout == expected


@pytest.mark.parametrize("flag", ["-I", "-E", "-S", "-uE"])
def test_a_flag_that_disables_the_hook_is_rejected(project, flag):
    assert "turns the hook off" in project.run_expecting_error("", f"python {flag} main.py")
    assert not Path("models").exists()


@pytest.mark.parametrize("line", ["python -E main.py", "PYTHONPATH=. python main.py"])
def test_a_shell_that_disables_the_hook_has_its_script_stopped(project, line):
    project.edit("main.py", "seed = 7", "import time; time.sleep(60); seed = 7")
    assert "would have read the original features" in project.run_expecting_error("", f"bash -c '{line}; true'")
    assert not Path("models").exists()


@pytest.mark.parametrize(
    ("options", "command", "message"),
    [
        ("", "true", "The hook never ran"),
        (IN_PLACE_OPTIONS, """sh -c "python -E -c 'import numpy'" """, "The hook never ran"),
        (IN_PLACE_OPTIONS, "python -c pass", "loaded no features"),
        ("", "python -c pass", "started no script that has an adapter"),
        ("--adapter none", TRAIN, "No adapter recognises main.py"),
        (f"{IN_PLACE_OPTIONS} --set nosuch=1", TRAIN, "--set nosuch was never applied"),
        (f"{IN_PLACE_OPTIONS} --seed 1", f'python -c "{SAVE_LOADED_ARRAY}"', "--seed was never applied"),
        ("--adapter none --data data/gtea", TRAIN, "Choose one with --split"),
        ("--adapter none --data data/gtea --split 2", TRAIN, "was fitted on"),
        ("--adapter none --features data/gtea/features --split 2", TRAIN, "was fitted on"),
        ("--adapter none --features data/gtea/features --steps 1", TRAIN, "could leak"),
        (IN_PLACE_OPTIONS, f"{TRAIN} --split 2", "loaded the videos of split 2"),
    ],
)
def test_a_run_on_unintended_features_or_settings_fails(project, options, command, message):
    assert message in project.run_expecting_error(options, command)


def test_an_invalid_feature_file_ends_the_script_even_if_it_catches_errors(project):
    np.save(VIDEO, project.original("video_00") * np.nan)
    project.write("any.py", f"try:\n    {SAVE_LOADED_ARRAY}\nexcept BaseException:\n    print('continued')")
    result = project.run(IN_PLACE_OPTIONS, "python any.py", status=1)
    assert "video_00.npy" in get_error_output(result) and result.stdout == ""


def test_from_gives_any_program_a_runs_generator_and_horizon(project):
    run_directory = project.folder(project.run("--horizon 5"))
    project.run(f"--from {run_directory} --features data/gtea/features", f'python -c "{SAVE_LOADED_ARRAY}"')
    project.assert_encoded({"video_00": np.load("loaded.npy")}, 5)
    assert "was fitted on" in project.run_expecting_error(
        f"--from {run_directory} --adapter none --data data/gtea --split 2"
    )


def test_a_wrong_split_is_detected_in_a_script_that_also_tests(project):
    project.edit("main.py", "num_epochs = 1", "num_epochs = 2; BatchGenerator('data/gtea', 'test', '2').load()")
    assert "loaded the videos of split 2" in project.run_expecting_error(IN_PLACE_OPTIONS, f"{TRAIN} --split 2")


def test_a_script_outside_a_known_codebase_is_served_only_once_it_loads(project):
    project.write("../tool.py", "pass")
    project.write("../any.py", SAVE_LOADED_ARRAY)
    assert "in place" not in project.run("--data data/gtea --split 1", f"sh -c 'python ../tool.py; {TRAIN}'").stderr
    assert "in place" in project.run("--data data/gtea --split 1", "python ../any.py").stderr
    assert_loaded_encoded(project)
