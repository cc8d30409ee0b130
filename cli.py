"""The `sfgans` command. Its imports are lazy, so that `--help` starts quickly."""

__lazy_modules__ = [
    "sfgans.adapters.builtin",
    "sfgans_core.experiments.demo",
    "sfgans_core.experiments.report",
    "sfgans_core.plugins.registry",
    "sfgans_core.runs.manifest",
]

import functools
import io
import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import sfgans_core
from sfgans.adapters.builtin import command as create_segmenter_command
from sfgans_core.errors import SfgansError, log, translate_system_errors
from sfgans_core.experiments.demo import run_demo
from sfgans_core.experiments.report import format_results
from sfgans_core.plugins.registry import load_working_plugins
from sfgans_core.runs.manifest import resolve_generator_path
from sfgans_core.utils.formatting import format_count
from sfgans_core.utils.signals import exit_on_sigterm

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
POSITIVE = click.IntRange(min=1)
SEED = click.IntRange(0, 2**32 - 1)


def combine_options(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def create_hardware_options(precision: str | None = "auto") -> Decorator:
    return combine_options(
        click.option("--device", help="The generator's device.  [default: CUDA, else MPS, else CPU]"),
        click.option(
            "--precision",
            type=click.Choice(["auto", "float32"]),
            default=precision,
            help="auto uses 16 bits if that is faster on the device.  [default: auto]",
        ),
    )


fit_options = combine_options(
    click.option("--arch", type=click.Choice(["temporal", "paper"]), help="The network.  [default: temporal]"),
    click.option("--steps", type=POSITIVE, help="The maximum number of generator training steps."),
    click.option("--all-data", is_flag=True, help="Fit on test videos too: the paper's c-encoding."),
    click.option("--protocol", type=click.Choice(["paper"]), help="The paper's network, selected on test videos."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class ErrorReportingGroup(click.Group):
    """Reports an `SfgansError` as one message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with exit_on_sigterm(), translate_system_errors():
                return super().invoke(ctx)
        except SfgansError as error:
            log.error("%s", error)
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)


class StderrHandler(logging.Handler):
    _last_error = ""
    """Suppresses a duplicate: a run logs its error immediately, and the calling command then raises the same one."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.ERROR:
            click.echo(f"sfgans: {message}", err=True)
        elif message != self._last_error:
            self._last_error = message
            click.echo(f"Error: {message}", err=True)


@click.group(
    cls=ErrorReportingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="sfgans")
def main() -> None:
    """Train an unchanged action segmentation codebase on generated future features."""
    log.handlers, log.propagate = [StderrHandler()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A video name may not be encodable.
        sys.stdout.reconfigure(errors="backslashreplace")


def parse_overrides(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair or not pair.partition("=")[0].strip():
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs)}


set_option = click.option(
    "--set", "overrides", multiple=True, metavar="NAME=VALUE", callback=parse_overrides, help="Override a constant."
)


@main.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--original", is_flag=True, help="The baseline: the same repairs and isolation, features unchanged.")
@click.option("--generator", type=PATH, metavar="FILE", help="Use this generator instead of fitting one.")
@click.option("--horizon", type=POSITIVE, help="Serve the generator's prediction this many frames ahead.")
@click.option("--sample/--no-sample", default=None, help="Encode, with or without noise in training.")
@click.option("--sample-strength", type=float, metavar="X", help="Encode, with constant noise of this strength.")
@click.option("--adapter", metavar="NAME", help="Use this adapter, or `none`, instead of detection.")
@click.option("--data", type=PATH, metavar="DATA", help="The data set, if no adapter locates it.")
@click.option("--split", metavar="K", help="The split of DATA.")
@click.option("--features", type=PATH, metavar="DIR", help="A bare directory of feature files.")
@click.option("--seed", type=SEED, help="The segmenter's seed.")
@set_option
@click.option("--out", type=PATH, metavar="DIR", default="sfgans-runs", show_default=True, help="Output directory.")
@click.option("--overwrite", is_flag=True, help="Replace a finished run.")
@click.option("--from", "from_run", type=PATH, metavar="RUN", help="Use that run's model, generator and horizon.")
@fit_options
@create_hardware_options(precision=None)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- CMD...")
def handle_run(command: tuple[str, ...], **options: Any) -> None:
    """Run a train, predict or evaluation command on generated features.

    It detects the codebase, its data set and split. By default, training videos get fresh noise if their features
    are smooth, and nothing else changes. Any fit, encoding or sampling option, such as --horizon 1,
    serves the predictions of that split's generator, which is fitted or reused.
    """
    sys.exit(sfgans_core.run(command, **options).status)


@main.command("fit")
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, metavar="FILE", required=True, help="The generator file to write.")
@click.option("--split", metavar="K", help="Fit on this split's training videos.")
@click.option("--validation", type=PATH, metavar="LIST", help="A list of videos for early stopping.")
@click.option("--seed", type=SEED, default=0, show_default=True, help="The generator's seed.")
@click.option("--objective", type=click.Choice(["mse", "paper"]), help="The loss.  [default: the network's own]")
@fit_options
@create_hardware_options()
def handle_fit(data: Path, **options: Any) -> None:
    """Train a generator on a data set, or on a bare directory of .npy files. Needs no labels.

    The same command resumes a fit that was interrupted.
    """
    for caveat in sfgans_core.fit(data, **options).info.caveats:
        log.warning("%s", caveat)
    click.echo(options["out"])


@main.command("inspect")
@click.argument("file", type=PATH)
@click.option("--data", type=PATH, metavar="DATA", help="Measure the generator on this data set's test videos.")
@click.option("--split", metavar="K", help="The split of DATA.")
@json_option
@create_hardware_options()
def handle_inspect(file: Path, as_json: bool, **options: Any) -> None:
    """Show a generator's settings, training videos and prediction error. FILE may be a run directory."""
    inspection = sfgans_core.inspect_generator(resolve_generator_path(file).path, **options)
    click.echo(json.dumps(inspection.as_dict(), indent=2) if as_json else inspection.describe())


@main.command("encode")
@click.argument("file", type=PATH)
@click.argument("src", type=PATH)
@click.argument("dst", type=click.Path())
@click.option("--horizon", type=POSITIVE, help="How many frames ahead to predict.  [default: 1, or the run's]")
@click.option("--overwrite", is_flag=True, help="Replace files in DST.")
@create_hardware_options(precision=None)
def handle_encode(file: Path, src: Path, dst: str, horizon: int | None, overwrite: bool, **hardware: Any) -> None:
    """Write encoded copies of one .npy file, or of a directory of them.

    FILE is a generator, or a run directory for that run's generator and horizon.
    """
    reference = resolve_generator_path(file)
    precision = hardware["precision"] or reference.precision
    generator = sfgans_core.load_generator(reference.path, hardware["device"], precision)
    written = sfgans_core.encode_files(generator, src, dst, horizon or reference.horizon, overwrite=overwrite)
    click.echo(f"Wrote {format_count(len(written), 'file')} at horizon {horizon or reference.horizon} to {dst}")


@main.command("score")
@click.argument("data", type=PATH)
@click.argument("predictions", type=PATH)
@click.option("--split", metavar="K", required=True, help="Score this split's test videos.")
@click.option("--convention", metavar="ADAPTER", help="Score as that codebase does.  [default: as ms-tcn does]")
@click.option("--background", multiple=True, metavar="LABEL", help="Exclude from Edit and F1@k.  [default: background]")
@json_option
def handle_score(background: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score a directory of prediction files."""
    scores = sfgans_core.score_folder(background=background or None, **options)
    click.echo(json.dumps(scores.as_dict()) if as_json else scores.describe())


@main.command("decode")
@click.argument("data", type=PATH)
@click.argument("predictions", type=PATH)
@click.option("--split", metavar="K", required=True, help="Decode this split's test videos.")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="A new or empty directory for the decoded files.")
@click.option("--convention", metavar="ADAPTER", help="Read DATA in that codebase's layout.  [default: ms-tcn's]")
def handle_decode(**options: Any) -> None:
    """Remove implausible segments from a directory of prediction files.

    Segmental Viterbi decoding, with priors from the split's training labels. It reads no test labels, no features
    and no mapping. Pass DIR to `sfgans score`.
    """
    click.echo(sfgans_core.decode_predictions(**options).describe())


@main.command("compare")
@click.argument("data")
@click.option("--out", type=PATH, metavar="DIR", required=True, help="The directory for the runs and the report.")
@click.option("--arms", metavar="A,B", default="original,default", show_default=True, help="Arms to compare.")
@click.option("--splits", metavar="1,2", help="The splits to run.  [default: all]")
@click.option("--seeds", type=POSITIVE, default=3, show_default=True, help="Seeds for each arm and split.")
@click.option("--epochs", type=POSITIVE, help="The segmenter's epochs.  [default: its own]")
@click.option("--decode", is_flag=True, help="Also score every run's decoded predictions. Retrains nothing.")
@click.option("--shard", metavar="I/N", help="Run only shard I of N, counting from 1.")
@click.option("--slurm", is_flag=True, help="Submit each run as a Slurm job.")
@click.option("--adapter", metavar="NAME", help="Use this adapter instead of detection.")
@set_option
@fit_options
@create_hardware_options()
@click.argument("command", nargs=-1, metavar="[-- CMD...]")
def handle_compare(arms: str, splits: str | None, **options: Any) -> None:
    """Train, predict and score each arm, split and seed, and write a report.

    An arm is original, default, encoded:H, sampled:H, sampled:H:STRENGTH, smooth or noise. CMD is the train
    command, with {split} where the split goes; without it, the built-in segmenter is used. DATA may contain {split}.
    The same command resumes a comparison that was interrupted.
    """
    results = sfgans_core.compare(
        arms=arms.split(","), splits=splits.split(",") if splits else (), segmenter=create_segmenter_command, **options
    )
    click.echo(format_results(results))
    sys.exit(int(results.has_errors))


@main.command("check")
@click.argument("data", type=PATH)
@json_option
def handle_check(data: Path, as_json: bool) -> None:
    """Validate a data set, or a bare directory of .npy files, and list its problems.

    The status is 1 if there is an error or a warning.
    """
    report = sfgans_core.check_data(data)
    click.echo(json.dumps(report.as_dict(), indent=2) if as_json else report.describe())
    sys.exit(int(not report.ok))


@main.command("adapters")
@json_option
def handle_adapters(as_json: bool) -> None:
    """List the installed adapters, and the package that provides each."""
    rows = [{"name": plugin.name, "package": plugin.package} for plugin in load_working_plugins()]
    click.echo(json.dumps(rows) if as_json else "\n".join(f"{row['name']:<15} {row['package']}" for row in rows))


@main.command("demo")
@click.option("--data", type=PATH, metavar="DATA", help="A data set.  [default: synthetic data]")
@click.option("--split", metavar="K", help="The split of DATA.")
@click.option("--out", type=PATH, metavar="DIR", default="sfgans-demo", show_default=True, help="Output directory.")
@create_hardware_options()
def handle_demo(**options: Any) -> None:
    """Train the built-in segmenter on the original features and with the default, and score both."""
    for arm, scores in run_demo(create_segmenter_command, **options):
        click.echo(f"{arm}: {scores.describe()}")


if __name__ == "__main__":
    main()
