"""Fitting a generator, from the user's options to its file."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import torch

from ..data.leakage import check_no_leak
from ..encoding.generator import Generator, check_replaceable
from ..encoding.info import GeneratorInfo
from ..errors import SfgansError, log
from ..model.networks import NETWORKS
from ..model.temporal.network import TemporalNetwork
from ..utils.devices import get_dtype_name, keep_freed_memory, select_device, select_dtype, translate_device_errors
from ..utils.formatting import format_count
from .checkpoints import check_writable, open_checkpoints
from .clips import split_validation_ranges
from .config import create_training_config
from .distributed import open_distributed_context
from .feature_statistics import compute_feature_statistics
from .linear import fit_linear
from .objectives import OBJECTIVES
from .seeding import fork_seeded_rng
from .sources import Data, Validation, partition_videos
from .trainer import DivergenceError, Trainer


def fit(
    data: Data,
    split: int | str | None = None,
    *,
    validation: Validation = None,
    arch: str | None = None,
    objective: str | None = None,
    protocol: str | None = None,
    all_data: bool = False,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    out: str | Path | None = None,
) -> Generator:
    """Train a generator. It needs no labels, and uses no test video unless `all_data` or `protocol` is set.

    `data` is a data set's root, a directory of `.npy` files, a `Split`, or a list of (D, T) arrays.
    `validation` is a file that lists the videos for early stopping, or arrays; by default, the last fifth of `data`.
    With `out`, the generator is saved there, and the same call resumes a fit that was interrupted.
    """
    if protocol is not None:
        _check_choice("protocol", protocol, ["paper"])
    arch = arch or ("paper" if protocol else "temporal")
    objective = objective or ("paper" if arch == "paper" else "mse")
    _check_choice("arch", arch, NETWORKS)
    _check_choice("objective", objective, OBJECTIVES)
    if steps is not None and steps < 1:
        raise SfgansError(f"`steps` is {steps}, but must be at least 1.")
    device = select_device(device)
    dtype = select_dtype(precision, device)
    if out is not None:
        out = Path(out)
        check_replaceable(out)
        check_writable(out)
    leak_options = {"all_data": all_data, "select_on_test": protocol == "paper"}
    partition = partition_videos(data, split, validation, **leak_options)
    train_ranges, validation_ranges = split_validation_ranges(partition.train, partition.validation)

    keep_freed_memory()
    with translate_device_errors(device), open_distributed_context(device) as distributed, torch.enable_grad():
        device, is_main = distributed.device, distributed.is_main_process
        statistics = compute_feature_statistics(partition, show=is_main)
        selected_on_test = check_no_leak(partition, statistics.fingerprints, **leak_options)
        fitted_on = {video.name: statistics.fingerprints[video.name] for video in partition.train}
        validation_names = [frame_range.video.name for frame_range in validation_ranges]
        selected_on = {name: statistics.fingerprints[name] for name in validation_names}
        frame_count = sum(video.frames for video in partition.train)
        config = create_training_config(arch, objective, frame_count, steps, device)
        with fork_seeded_rng(device, seed):
            network = NETWORKS[arch](partition.train[0].dim)
            network.mean, network.scale = statistics.mean, statistics.scale
            loss_module = OBJECTIVES[objective](network, config.horizons).to(device)
        if is_main:
            data_summary = f"{format_count(len(fitted_on), 'video')}, {frame_count} frames, D = {network.dim}"
            log.info("Fitting a %s generator on %s (%s, %s).", arch, data_summary, device, get_dtype_name(dtype))

        # Hash every input of the fit. The mean detects changes in frames that the fingerprints do not sample.
        # Resume directories of format version 1 spell the configuration's class as `Plan`.
        data_key = fitted_on, selected_on, statistics.mean.tolist()
        settings = arch, objective, config, seed, dtype, distributed.size, *data_key
        key = hashlib.sha256(repr(settings).replace("TrainingConfig(", "Plan(", 1).encode()).hexdigest()[:8]
        with open_checkpoints(out, key, is_owner=is_main) as checkpoints:
            if isinstance(network, TemporalNetwork):
                with fork_seeded_rng(device, seed):
                    final_mix = fit_linear(network, train_ranges, validation_ranges, show=is_main)
            trainer = Trainer(
                loss_module, config, train_ranges, validation_ranges, statistics, distributed, dtype, seed, checkpoints
            )

            def create_best_generator() -> Generator:
                info = GeneratorInfo(
                    arch=arch,
                    dim=network.dim,
                    max_horizon=network.max_horizon,
                    objective=objective,
                    seed=int(seed),
                    batch=config.batch * distributed.size,
                    precision=get_dtype_name(dtype),
                    all_data=all_data,
                    protocol=protocol,
                    fitted_on=fitted_on,
                    selected_on=selected_on,
                    selected_on_test=selected_on_test,
                    lowest=statistics.lowest,
                    highest=statistics.highest,
                    epochs=trainer.epochs,
                    chosen_epoch=trainer.restore_best(),
                )
                return Generator(network, info, device, dtype)

            trainer.load_checkpoint()
            try:
                trainer.run_epochs()
            except DivergenceError as error:
                recovery_note = ""
                if out is not None and trainer.epochs:
                    recovery_path, generator = checkpoints.directory / "last-good.safetensors", create_best_generator()
                    recovery_note = f" The best generator up to step {trainer.step} is in {recovery_path}."
                    if is_main:
                        generator.save(recovery_path)
                raise SfgansError(
                    f"The fit stopped because a metric is no longer finite: {error}.{recovery_note} "
                    "Check the features for extreme values, or try --precision float32 or another --seed."
                ) from None
            generator = create_best_generator()
            if isinstance(network, TemporalNetwork) and not partition.validation:
                network.mix.copy_(final_mix)  # Selection is complete, so include the held-out training videos.
            if out is not None and is_main:
                generator.save(out)
    return generator


def get_max_horizon(arch: str) -> int:
    return NETWORKS[arch].max_horizon


def _check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise SfgansError(f"Unknown {option} {value!r}. Choose {' or '.join(choices)}.")
