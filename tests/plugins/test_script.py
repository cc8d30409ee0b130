"""Static parsing of command lines and scripts."""

import argparse
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfgans_core import SfgansError
from sfgans_core.plugins.python_command import parse_python
from sfgans_core.plugins.script import Parser, Script
from sfgans_core.utils.nvidia_smi import is_gpu_exclusive

FLAGS = """
parser.add_argument('--split', '-s', default='1')
parser.add_argument('--seed', default='0')
parser.add_argument('--num-epochs', default='5')
parser.add_argument('--fast', action='store_true')
"""
ARGUMENT_GROUPS = [
    ["--split", "2"],
    ["--split=3"],
    ["--sp", "4"],
    ["-s", "5"],
    ["--se=6"],
    ["--num", "7"],
    ["--fast"],
    ["x"],
]


def create_script(text):
    return Script(Path("main.py"), text)


@given(st.lists(st.sampled_from(ARGUMENT_GROUPS)), st.sampled_from(["split", "seed", "num_epochs"]))
def test_options_are_read_and_set_as_the_scripts_own_parser_would(groups, name):
    reference, parser = argparse.ArgumentParser(), Parser(create_script(FLAGS), {})
    exec(FLAGS, {"parser": reference})
    argv = [argument for group in groups for argument in group]
    expected = vars(reference.parse_known_args(argv)[0])
    assert parser.defaults | parser.parse_options(argv) == expected
    assert vars(reference.parse_known_args(parser.with_option(argv, name, 9))[0]) == expected | {name: "9"}


@given(st.one_of(st.text(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.lists(st.text())))
def test_a_constant_is_set_to_any_value_without_code_injection(value):
    source = "é = 'ü'; lr = (1 +\n 2)  # why\nif lr: lr, b = 4, 5\ndef f():\n    lr = 'local'\n    return lr\nseen = lr"
    edited, namespace = create_script(source).with_constant("lr", value), {}
    exec(edited.text, namespace)
    assert (namespace["seen"], namespace["f"]()) == (value, "local") and edited.text.count("\n") == source.count("\n")


def test_a_constant_under_an_unsupported_condition_raises_an_error():
    with pytest.raises(SfgansError, match="--set rate=VALUE"):
        create_script("rate = 1\nif len(args.dataset) > 3:\n    rate = 2").evaluate_constant(
            "rate", {"dataset": "gtea"}
        )


@pytest.mark.parametrize(
    ("line", "flags", "target", "arguments"),
    [
        ("-uB -W ignore -Xdev main.py -E", "-u -B -Wignore -Xdev", "main.py", "-E"),
        ("-um src.train -m x", "-u", "-m src.train", "-m x"),
        ("-c code -I", "", "", "-I"),
        ("-- -odd.py a", "", "-odd.py", "a"),
    ],
)
def test_a_command_line_is_parsed_as_by_the_interpreter(line, flags, target, arguments):
    python = parse_python(["python", *line.split()], Path("/"))
    assert [" ".join(part) for part in (python.flags, python.target, python.arguments)] == [flags, target, arguments]


def test_the_compute_mode_is_queried_for_the_visible_gpu(tmp_path, monkeypatch):
    stub = tmp_path / "nvidia-smi"
    stub.write_text('#!/bin/sh\ncase "$*" in *--id=3*) echo Exclusive_Process;; *) echo Default;; esac')
    stub.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert [is_gpu_exclusive(0), is_gpu_exclusive(1)] == [False, True]
