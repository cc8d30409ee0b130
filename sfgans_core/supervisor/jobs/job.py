"""The state of one script under `sfgans run`: its feature sources, and whether it read the intended features."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from ...data.layout import Layout
from ...errors import SfgansError, log
from ...plugins.call import Action, Call
from ...plugins.workspace import Workspace
from ...runs.generator_store import GeneratorFile
from ...runs.lock import RunLock
from ...runs.manifest import Run
from ...serving.feature_source import FeatureSource, answer_load
from ...serving.prefetch import Prefetcher
from ...serving.server import Message, Reply
from ...utils.formatting import format_path, format_truncated_list
from ..isolation_checks import find_loaded_split, looks_like_features


@dataclass(eq=False)
class Job:
    sources: Mapping[str, FeatureSource]
    generators: Mapping[str, GeneratorFile]
    """`sources` and `generators` are keyed by split name."""
    data: Path | None
    """The root of the data set. None for a bare feature directory."""
    notes: list[str] = field(default_factory=list)
    name: str = "The command"
    """The subject of error messages."""
    layout: Layout = field(default_factory=Layout)
    succeeded: bool = True
    _external_load_counts: Counter[Path] = field(default_factory=Counter)

    @property
    def load_count(self) -> int:
        return sum(source.load_counts.total() for source in self.sources.values())

    def warm_up(self) -> None:
        """Prepare the sources while the script imports its libraries."""
        for source in self.sources.values():
            source.prepare_transform()

    def answer_load(self, request: Message) -> Reply:
        if reply := answer_load(list(self.sources.values()), request):
            return reply
        if self.sources and not self.load_count and looks_like_features(request["path"]):
            self._count_external_load(Path(request["path"]))
        return {}, None

    def _count_external_load(self, path: Path) -> None:
        """Stop a script at the third load of a training video from another directory."""
        self._external_load_counts[path] += 1
        is_listed = any(source.split and path.stem in source.split.train for source in self.sources.values())
        if self._external_load_counts[path] > 2 and is_listed:
            raise SfgansError(f"{self._describe_missing_loads()} It loads them from {path.parent}.")

    def _describe_missing_loads(self) -> str:
        directories = dict.fromkeys(format_path(source.directory) for source in self.sources.values())
        return f"{self.name} loaded no features from {', '.join(directories)}."

    def _find_load_error(self) -> str | None:
        if not self.load_count:
            return f"{self._describe_missing_loads()} sfgans can only replace what is read with numpy.load."
        if self.data and len(self.sources) == 1:
            ((name, source),) = self.sources.items()
            if source.split and (other := find_loaded_split(source.load_counts, source.split, self.layout, self.data)):
                root = format_path(self.data)
                return f"{self.name} ran as split {name} of {root}, but loaded the videos of split {other}."
        return None

    def _note_unloaded_videos(self) -> None:
        for source in self.sources.values():
            if source.split and (unloaded := source.split.find_unloaded_videos(source.load_counts)):
                self.notes.append(f"{self.name} never loaded these listed videos: {format_truncated_list(unloaded)}.")


class InPlaceJob(Job):
    """A command that no adapter recognises. It has no run directory."""

    def check_loads(self) -> None:
        """Raise if the command read other features than the intended ones."""
        if error := self._find_load_error():
            raise SfgansError(error)
        self._note_unloaded_videos()


@dataclass(eq=False)
class AdapterJob(Job):
    """One script of a recognised codebase, in a run directory."""

    _: KW_ONLY
    run: Run
    workspace: Workspace
    lock: RunLock | None = None
    """Only a training job holds a lock."""
    pids: set[int] = field(default_factory=set)
    module_files: set[str] = field(default_factory=set)
    """The files that the processes in `pids` imported."""
    _prefetcher: Prefetcher | None = None

    def __post_init__(self) -> None:
        self.name, self.layout = str(self.call.file), self.call.adapter.layout

    @property
    def call(self) -> Call:
        return self.workspace.call

    def warm_up(self) -> None:
        super().warm_up()
        self._record_plans()
        if not self._prefetcher:
            is_training = self.call.action is Action.TRAIN
            self._prefetcher = Prefetcher(
                (source.transform.encoder, source.split.get_feature_path(name))
                for source in self.sources.values()
                if source.transform.encoder and source.split
                for name in (source.split.train if is_training else source.split.test)
            )

    def answer_load(self, request: Message) -> Reply:
        reply = super().answer_load(request)
        self._record_plans()
        return reply

    def record_outcome(self, succeeded: bool) -> None:
        """Update the manifest and release the lock. Raise if the script succeeded on unintended features."""
        if self._prefetcher:
            self._prefetcher.stop_thread()
        error = None
        if succeeded and self.call.action is not Action.EVALUATE:
            self.run.record.fault = error = self._find_load_error()
            if self.call.action is Action.TRAIN and not error:
                self._finish_training()
            self.run.save_manifest()
        self.succeeded = succeeded and not error
        if self.succeeded:
            self._note_unloaded_videos()
        if self.lock and self.lock.release():
            self.notes.append("The finished run that this one was to overwrite was restored.")
        elif error:
            error += f" {format_path(self.run.folder)} is marked unusable."
        if error:
            raise SfgansError(error)

    def _record_plans(self) -> None:
        record = self.run.record
        for split, source in self.sources.items():
            if source.plan and split not in record.strengths:
                record.strengths[split], record.schedules[split] = source.plan.strength, source.plan.describe_schedule()
                record.strength_reasons[split] = source.plan.reason
                self.run.save_manifest()
                log.info("Sampling for split %s: %s, %s.", split, record.schedules[split], source.plan.reason)

    def _finish_training(self) -> None:
        run, record = self.run, self.run.record
        record.status = "finished"
        imported = {name for name in record.code if str(run.folder / record.staged_code / name) in self.module_files}
        if imported:
            record.code = {name: record.code[name] for name in record.code if name in (*imported, run.settings.script)}
        for source in self.sources.values():
            listed = source.split.train if source.split else ()
            loaded_count = sum(video in source.load_counts for video in listed)
            if loaded_count < len(listed) / 2 and not run.settings.original:
                record.caveats.append(
                    f"The script read only {loaded_count} of {len(listed)} training videos with numpy.load. "
                    "If it got the others in another way, it trained on their original features."
                )
