import base64
import csv
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import pytest

from sfgans_core import SfgansError
from sfgans_core.experiments.report import format_results, write_report
from sfgans_core.experiments.results import Result, Results, Setup

METRICS = ["acc", "edit", "f1@10", "f1@25", "f1@50", "f1_macro"]
SETUP = Setup(
    data="/home/data/kitchen",
    command=[],
    cwd="/home",
    adapter=None,
    epochs=50,
    overrides={},
    arch=None,
    steps=None,
    all_data=False,
    protocol=None,
    precision="auto",
)
TRUTH = {"video_b": ["pour"] * 4, "video_a": ["background", "cut", "cut", "pour"]}
BASELINE = {"1": [50, 54, 47], "2": [60, 58, 65]}
BETTER = {"1": [57, 62, 56], "2": [67, 65.5, 73]}  # Differences: 7, 8, 9 and 7, 7.5, 8.
MARKUP = r"""=<script>&"'$\bad{$_%#~^[{{7*7}}"""


def create_run(arm, split, seed, score):
    """A string `score` gives a failed run with that error, and None gives a pending run."""
    run = Result(arm=arm, split=split, seed=seed)
    if score is None:
        return run
    if isinstance(score, str):
        return replace(run, status="failed", error=score)
    scores = dict.fromkeys(METRICS, 75.0) | {"f1@50": score, "videos": 2}
    return replace(run, status="finished", scores=scores, features=f"features of {arm}", predictions=run.name)


def create_results(setup=SETUP, **arms):
    runs = [
        create_run(arm, split, seed, score)
        for arm, splits in arms.items()
        for split, scores in splits.items()
        for seed, score in enumerate(scores, start=1)
    ]
    return Results(setup, runs)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text_nodes = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.text_nodes).split())
        self.latex = next(node for node in self.text_nodes if r"\begin{table" in node)
        self.methods, self.latex_methods = (node for node in self.text_nodes if node.startswith("We trained"))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text_nodes.append(data)

    def find_all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]

    def get_plot_texts(self):
        images = [
            base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")) for image in self.find_all("img")
        ]
        return [[text.text for text in ElementTree.fromstring(image).iterfind(".//{*}text")] for image in images]


def write_run_files(results, output_directory, generator, truth=TRUTH):
    """Write `truth` as each run's predictions, and copy `generator` for each run outside the `original` arm."""
    for run in results.runs:
        if run.predictions:
            (output_directory / run.predictions).mkdir()
            if run.arm != "original":
                run.generator = shutil.copy(generator, output_directory / f"{run.name}.safetensors").name
            for video, labels in truth.items():
                (output_directory / run.predictions / video).write_text("\n".join(labels), encoding="utf-8")


def render_report(results, output_directory, truth=TRUTH):
    write_report(results, output_directory, lambda split: truth)
    return Page(output_directory / "report.html")


def read_csv(output_directory):
    with (output_directory / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (
            {"original": BASELINE, "default": BETTER},
            "The default arm is better than original: +7.8 F1@50 (95% interval +4.6 to +10.9).",
        ),
        (
            {"original": BASELINE, "default": {"1": [57, 62, 56], "2": [63, 62, 70]}},
            "No detectable difference between default and original: +6.0 F1@50 (95% interval -19.4 to +31.4).",
        ),
        (
            {"original": BETTER, "default": BASELINE},
            "The default arm is worse than original: -7.8 F1@50 (95% interval -10.9 to -4.6).",
        ),
        (
            {"original": {"1": [50, 50, 50]}, "default": {"1": [50, 51, 52]}},
            "No detectable difference between default and original: +1.0 F1@50 (95% interval -1.5 to +3.5).",
        ),
        ({"original": BASELINE, "default": BASELINE}, "No difference: default and original have identical scores"),
        ({"original": {"1": [50]}, "default": {"1": [70]}}, "No verdict: default differs from original by +20.0"),
        ({"original": {"1": [50, 50]}, "default": {"1": [52, 52]}}, "No verdict: default differs from original by +2"),
        ({"original": {"1": [50, "x"]}, "default": {"1": [None, 70]}}, "No answer: default and original have not"),
        ({"smooth": {"1": [49, 50, 51]}}, "The smooth arm scores 50.0 F1@50 (95% interval 47.5 to 52.5), with no"),
        ({"smooth": {"1": [40], "2": [60]}}, "The smooth arm scores 50.0 F1@50 (95% interval 0.0 to 100.0), with no"),
        ({"smooth": {"1": ["x"]}}, "No answer: no run of smooth has finished."),
    ],
)
def test_the_report_starts_with_the_conclusion(arms, expected, tmp_path):
    results = create_results(**arms)
    assert format_results(results).startswith(expected)
    write_report(results, tmp_path, lambda split: TRUTH)
    assert f"<body>\n\n<h1>{expected}" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_primary_arm_is_selected_by_name_and_not_by_score():
    best = {"1": [86, 88, 87], "2": [98, 97, 99]}
    assert "default arm is better than original" in format_results(
        create_results(noise=best, default=BETTER, original=BASELINE)
    )
    assert "default arm is worse than noise" in format_results(
        create_results(noise=best, smooth=BASELINE, default=BETTER)
    )
    assert "smooth arm is better than original" in format_results(
        create_results(smooth=BETTER, noise=best, original=BASELINE)
    )


def test_runs_are_paired_by_split_and_seed_and_not_by_order():
    results = create_results(original=BASELINE, default=BETTER)
    shuffled = Results(SETUP, results.runs[:6] + results.runs[:5:-1])
    assert format_results(shuffled) == format_results(results)


def test_a_bound_near_zero_keeps_its_sign():
    results = create_results(original={"1": [50, 50, 50]}, default={"1": [51.5, 52.5, 53.5]})
    assert "better than original: +2.5 F1@50 (95% interval +0.02 to +5.0)" in format_results(results)


def test_unfinished_runs_are_reported_in_every_format(tmp_path):
    results = create_results(original=BASELINE, default={"1": [57, "Out of memory", 56], "2": [63, 62, None]})
    text, page = format_results(results), render_report(results, tmp_path)
    for output in (text, page.text):
        assert "+5.8 F1@50" in output  # (7 + 9) / 2 and (3 + 4) / 2
        assert "4 of the 6 pairs" in output
        assert "Out of memory" in output
        assert len(re.findall(r"default +4 of 6", output)) == 2
    for output in (text, page.methods, page.latex):
        assert "Of 12 runs, 1 failed and 1 is pending" in output
    assert page.latex.count("default & 4 of 6") == 2
    rows = [(row["status"], row["f1@50"], row["error"]) for row in read_csv(tmp_path)[6:]]
    assert (rows[0], rows[1], rows[5]) == (("finished", "57", ""), ("failed", "", "Out of memory"), ("pending", "", ""))


def test_a_split_without_finished_runs_is_named():
    text = format_results(create_results(original={"1": BASELINE["1"], "2": ["x"] * 3}, default=BETTER))
    assert "+8.0 F1@50" in text
    assert "The figures of original leave out split 2." in text
    assert "The differences of default leave out split 2." in text


def test_the_page_is_complete_and_self_contained(tmp_path, toy_generator):
    results = create_results(original=BASELINE, default=BETTER)
    write_run_files(results, tmp_path, toy_generator)
    with matplotlib.rc_context({"text.usetex": True}):  # The user's rcParams must be ignored.
        page = render_report(results, tmp_path)
    differences, runs, curves = page.get_plot_texts()
    assert {"F1@50", "Edit", "default"} <= set(differences)
    assert {"Split 1", "Split 2", "original", "default"} <= set(runs)
    assert {"Split 1", "Split 2", "Train", "Validation"} <= set(curves)
    assert [path["d"] for path in page.find_all("path")] == ["M0 0h1v1h-1z", "M1 0h2v1h-2z", "M3 0h1v1h-1z"] * 6
    assert r"default & 6 of 6 & $0.0$ & $0.0$ & $0.0$ & $0.0$ & $+7.8$ & $0.0$ \\" in page.latex
    assert "$[+4.6, +10.9]$" in page.latex
    assert not page.find_all("script")
    assert not any("href" in attributes for _, attributes in page.elements)
    assert "url(" not in page.text


def test_example_videos_are_selected_independently_of_scores(tmp_path):
    page = render_report(create_results(original=BASELINE, default={"1": ["x", 1, 99], "2": [1, 99, 99]}), tmp_path)
    assert re.findall(r"(video_.) split (.), seed (.)", page.text) == [("video_a", "1", "2"), ("video_a", "2", "1")]


def test_a_missing_file_omits_only_its_figure(tmp_path, toy_generator):
    def read_truth(split):
        if split == "2":
            raise SfgansError("The labels are missing.")
        return TRUTH

    results = create_results(original=BASELINE, default=BETTER)
    write_run_files(results, tmp_path, toy_generator)
    for path in [*tmp_path.glob("*split1*.safetensors"), tmp_path / "default-split2-seed1.safetensors"]:
        path.unlink()
    shutil.rmtree(tmp_path / "default-split1-seed1")
    write_report(results, tmp_path, read_truth)
    page = Page(tmp_path / "report.html")
    assert "No segmentation for split 2: The labels are missing." in page.text
    assert f"No curve for split 1: {tmp_path / 'default-split1-seed1.safetensors'} is not a file" in page.text
    assert f"{tmp_path / 'default-split1-seed1'} has no prediction" in page.text
    assert [text for text in page.get_plot_texts()[2] if text.startswith("Split")] == ["Split 2"]
    assert len(page.find_all("svg")) == 2


def test_the_methods_paragraph_matches_the_setup(tmp_path, toy_generator):
    results = create_results(original=BASELINE, default=BETTER)
    write_run_files(results, tmp_path, toy_generator)
    methods = render_report(results, tmp_path).methods
    for expected in ("MS-TCN++", "splits 1 and 2 of kitchen,", "50 epochs", "seeds 1, 2 and 3", "the last epoch"):
        assert expected in methods
    assert "default (features of default)" in methods
    assert "on that split's training videos" in methods

    setup = replace(SETUP, data="/home/kitchen/s{split}", command=["python", "main.py"], epochs=None, all_data=True)
    results = Results(replace(setup, adapter="mstcn", overrides={"lr": "0.1"}), results.runs)
    for run in results.runs[9:]:
        run.features, run.caveats = "other features", ["It saw test videos."]
    page = render_report(results, tmp_path)
    for expected in ("mstcn codebase (python main.py)", "of kitchen/s{split},", "lr=0.1", "test videos included"):
        assert expected in page.methods
    assert "features of default on split 1; other features on split 2" in page.methods
    assert not re.search(r"MS-TCN\+\+|50 epochs|training videos", page.methods)
    for output in (format_results(results), page.methods, page.latex, page.text.split("Differences from")[0]):
        assert output.count("It saw test videos.") == 1


def test_the_interval_method_is_stated_for_one_seed(tmp_path):
    page = render_report(create_results(original={"1": [50], "2": [60]}, default={"1": [57], "2": [63]}), tmp_path)
    assert "t interval on the split means" in page.methods
    assert "generator" not in page.methods and "With one split" not in page.text


@pytest.mark.parametrize(
    ("arms", "scope"),
    [
        ({"original": {"1": BASELINE["1"]}, "default": {"1": BETTER["1"]}}, ""),
        ({"original": {"1": BASELINE["1"]}}, ""),
        ({"original": BASELINE, "default": BETTER, "noise": BETTER | {"2": ["x"] * 3}}, " for noise"),
    ],
)
def test_an_interval_from_one_split_is_reported_as_seed_only(arms, scope, tmp_path):
    results = create_results(**arms)
    page = render_report(results, tmp_path)
    for output in (format_results(results), page.text.split("Measured on")[0], page.methods, page.latex):
        assert f"With one split, the intervals{scope} cover only the variation between seeds" in output


def test_decoded_scores_are_shown_and_never_change_the_conclusion(tmp_path):
    results = create_results(original=BASELINE, default=BETTER)
    undecoded_text = format_results(results)
    assert "decoding" not in undecoded_text + render_report(results, tmp_path).text + str(read_csv(tmp_path))
    for run in results.runs:
        gain = 20 + int(run.split) if run.arm == "original" else 1
        run.decoded_scores = run.scores | {"f1@50": run.scores["f1@50"] + gain}
    text, page = format_results(results), render_report(results, tmp_path)
    assert text.startswith(undecoded_text) and undecoded_text.splitlines()[0] in page.text
    for output in (text, page.text):
        assert re.search(r"original +6 of 6( +75.0){4} +77.2", output)
        assert "+21.5" in output and "[+15.1, +27.9]" in output
    assert "Viterbi" in page.methods
    assert [read_csv(tmp_path)[0][column] for column in ("f1@50", "decoded_f1@50")] == ["50", "71"]


def test_a_run_that_was_not_decoded_is_reported_as_text(tmp_path):
    results = create_results(original={"1": [50, 54, None]})
    results.runs[0].decoded_scores, results.runs[1].decoding_error = results.runs[0].scores, MARKUP
    page = render_report(results, tmp_path)
    for output in (format_results(results), page.text):
        assert "Of 2 finished runs, 1 could not be decoded" in output
        assert f"Not decoded: original, split 1, seed 2: {MARKUP}" in output
    assert not page.find_all("script")
    assert [row["decoding_error"] for row in read_csv(tmp_path)] == ["", f"'{MARKUP}", ""]


@pytest.fixture(scope="module")
def markup_report(tmp_path_factory, toy_generator):
    """The directory and page of a report in which every user-supplied name contains markup."""
    output_directory = tmp_path_factory.mktemp("markup")
    setup = replace(SETUP, data=f"/data/{MARKUP}", command=["python", MARKUP], overrides={MARKUP: MARKUP})
    scores = {r"=<b>$\bad{$": [50, 54, MARKUP], MARKUP: [MARKUP] * 3}
    results = create_results(setup, original=scores, default=dict.fromkeys(scores, (57, 62, 56)))
    truth = {MARKUP: [MARKUP, "_cut"]}
    write_run_files(results, output_directory, toy_generator, truth)
    return output_directory, render_report(results, output_directory, truth)


def test_names_are_escaped_in_the_page_and_its_plots(markup_report):
    _, page = markup_report
    assert not page.find_all("script") + page.find_all("b")
    for expected in (f"Measured on /data/{MARKUP}", f"{MARKUP} split", f"failed {MARKUP}", f"{MARKUP} _cut"):
        assert expected in page.text
    _, runs, curves = page.get_plot_texts()
    assert r"Split =<b>$\bad{$" in set(runs) & set(curves)


def test_names_are_escaped_in_the_csv(markup_report, tmp_path):
    failed = read_csv(markup_report[0])[3]
    assert failed["split"] == failed["error"] == f"'{MARKUP}"

    render_report(create_results(original={"1": [" @SUM(A1)", "-1+1", "+A1", "\t=A1", 'a,"b"\n=c', 12.5]}), tmp_path)
    rows = read_csv(tmp_path)
    assert [row["error"] for row in rows] == ["' @SUM(A1)", "'-1+1", "'+A1", r"\t=A1", r'a,"b"\n=c', ""]
    assert (rows[5]["split"], rows[5]["seed"], rows[5]["f1@50"]) == ("1", "6", "12.5")


def test_names_are_escaped_in_latex(markup_report):
    _, page = markup_report
    escaped = r"""=\textless{}script\textgreater{}\&"'\$\textbackslash{}bad\{\$\_\%\#\textasciitilde{}"""
    assert escaped in page.latex
    assert escaped in page.latex_methods


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(markup_report, tmp_path):
    _, page = markup_report
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n".join([preamble, page.latex_methods, page.latex, r"\end{document}"]))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.filterwarnings("error::UserWarning")
def test_control_characters_and_long_names_are_rendered(tmp_path):
    split = "厨房\x1b[2J\udcff" + "long" * 100
    results = create_results(original={split: [50, "\x1b[31mred\udcff"]}, default={split: [57, 62]})
    text = format_results(results)
    assert r"\x1b[31mred\udcff" in text
    assert "\x1b" not in text
    assert any(
        text.startswith(r"Split 厨房\x1b[2J\udcff") for text in render_report(results, tmp_path).get_plot_texts()[1]
    )
