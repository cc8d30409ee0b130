"""The job of a command that has no adapter. It runs in its own working directory."""

import contextlib
import json
import uuid
from dataclasses import replace
from pathlib import Path

from ...cache import Cache
from ...data.layout import Split, create_directory_split, read_split, resolve_split_name
from ...data.preflight import validate_values, warn_about_list_formats
from ...errors import SfgansError, log
from ...plugins.python_command import PythonCommand
from ...plugins.script import Parser, Script, parse_value
from ...plugins.script_editor import ScriptEditor, create_overrides
from ...runs.generator_store import GeneratorFile, resolve_generator
from ...runs.manifest import Run
from ...serving.feature_source import FeatureSource
from ...serving.server import Message
from ...transforms.factory import TransformConfig, create_transform
from ...utils.files import write_bytes
from ...utils.formatting import format_path
from ..options import RunOptions
from .builder import create_generator_loader, create_training_context
from .job import InPlaceJob

SEED_NAMES = ("seed", "SEED")


def create_in_place_job(options: RunOptions, cache: Cache) -> InPlaceJob:
    log.info("No adapter is in use, so the command runs in place: it can overwrite its own earlier outputs.")
    data, name, split = _resolve_split(options)
    if (options.sample and options.sample_strength is None) or (options.sample_strength and not split.test):
        raise SfgansError(
            "With no adapter, noise on encoded features needs a strength and a training list: "
            "pass --sample-strength X and --split K."
        )
    config, precision, generator, notes = options.create_transform_config(), options.precision, None, []
    if options.from_run:
        run = Run.from_directory(options.from_run)
        config, precision = TransformConfig(horizon=run.settings.horizon), precision or run.record.precision
        if run.settings.generators:
            generator = GeneratorFile(
                run.verify_generator(name if name in run.settings.generators else None), "the run's"
            )
            all_data, protocol = options.all_data or run.record.all_data, options.protocol or run.record.protocol
            generator.check_leakage(split, all_data=all_data, protocol=protocol)
    elif not options.original:
        if not (split.test or options.generator or options.all_data):
            raise SfgansError(
                f"{format_path(split.features)} has no test list, so a generator fitted on its videos could leak. "
                "Pass --generator FILE, or --data DATA --split K, or --all-data to fit on all of them."
            )
        if options.uses_generator:
            generator_name = f"{(data or split.features).name}-split{name or '-all'}"
            generator = resolve_generator(generator_name, split, options.create_fit_config())
    videos = split.videos(generator.info.dim if generator else None)
    if generator and not split.test and (leaked := generator.info.find_leaked_videos(videos.values())[0]):
        notes.append(
            f"The generator was fitted on {len(leaked)} of these {len(split.train)} videos. "
            "Pass --data DATA --split K to check that no test video is among them."
        )
    if not generator or options.generator or options.from_run:  # A fit validates the values itself.
        validate_values(videos.values(), cache)
    if data:
        warn_about_list_formats(data, name)
    loader = create_generator_loader(generator, options.device, precision or "auto") if generator else None
    context = create_training_context(split, videos)
    transform = create_transform(config, cache, load_generator=loader, split=split, context=context)
    source = FeatureSource(directory=split.features, split=split, transform=transform)
    return InPlaceJob({name: source}, {name: generator} if generator else {}, data, notes)


def _resolve_split(options: RunOptions) -> tuple[Path | None, str, Split]:
    """Return the data root, the split name and the split. A bare feature directory has no root and no name."""
    directory = options.data or options.features
    assert directory is not None
    directory = directory.absolute()
    root = directory if options.data else directory.parent
    name = resolve_split_name(root, options.split) if options.data else options.split
    if name is None:
        return None, "", create_directory_split(directory, nested=True)
    split = read_split(root, name)
    return root, name, replace(split, features=directory) if options.features else split


class InPlaceOverrides:
    """Applies `--set` and `--seed` to a temporary copy of each script that has such a constant or flag."""

    def __init__(self, options: RunOptions, temporary_directory: Path) -> None:
        self._seed, self._directory = options.seed, temporary_directory
        values = {name: parse_value(text) for name, text in options.overrides.items()}
        self._overrides = create_overrides(values, options.seed, SEED_NAMES)
        self._applied: set[str] = set()

    def create_start_reply(self, python: PythonCommand) -> Message:
        if not (self._overrides and python.script and python.script.is_file()):
            return {}
        with contextlib.suppress(SfgansError):  # Python itself reports a script that does not parse.
            script = Script.from_file(python.script)
            editor = ScriptEditor(script, Parser(script, {}), python.arguments)
            matching = [override for override in self._overrides if editor.set_values(override.names, override.value)]
            if matching:
                self._applied.update(override.option for override in matching)
                edited = self._directory / f"{uuid.uuid4().hex}.py"
                write_bytes(edited, editor.script.to_bytes())
                environment = {"SFGANS_EDITED": json.dumps([str(python.script), str(edited)])}
                python = replace(python, arguments=tuple(editor.arguments))
                return {"launch": python.create_launch_request(environment, self._seed)}
        return {}

    def check_applied(self) -> None:
        for override in self._overrides:
            if override.option not in self._applied:
                raise SfgansError(
                    f"{override.option} was never applied: "
                    f"no script of the command has a constant or flag `{override.names[0]}`."
                )
