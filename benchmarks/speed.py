"""Time generation, training and wrapping against plain PyTorch, and print the table of docs/speed.md.

python benchmarks/speed.py [--device cpu] [--rows NAME...]
"""

import argparse
import platform
import sys
import time
import traceback

import memory_rows
import paper_rows
import temporal_rows
import torch
import wrapping
from measuring import Row

from sfgans_core.utils.devices import get_dtype_name, select_device, select_dtype

ROWS = temporal_rows.ROWS | paper_rows.ROWS | wrapping.ROWS | memory_rows.ROWS
HEADER = "| Device | Measure | sfgans | Baselines, and how many times better sfgans is | Error |\n|---|---|---|---|---|"


def format_number(value: float) -> str:
    """Format `value` with three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def format_row(row: Row, device: torch.device) -> str:
    def compute_speedup(baseline: float) -> float:
        return row.ours / baseline if row.unit.endswith("/s") else baseline / row.ours

    baselines = "; ".join(
        f"{name} {format_number(baseline)} (**{format_number(compute_speedup(baseline))}x**)"
        for name, baseline in row.baselines.items()
    )
    error = "" if row.error is None else f"{row.error:.0e}"
    device_label = "CPU" if device.type == "cpu" else "GPU"
    return f"| {device_label} | {row.name} | {format_number(row.ours)} {row.unit} | {baselines} | {error} |"


def describe_hardware(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device} ({platform.machine()})"
    precision = get_dtype_name(select_dtype("auto", device))
    return f"{name}, {precision}, {torch.get_num_threads()} host threads, torch {torch.__version__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--device", help="default: the GPU if there is one, and then the CPU")
    args = parser.parse_args()

    devices = dict.fromkeys([select_device(args.device), select_device(args.device or "cpu")])
    print(*map(describe_hardware, devices), "", HEADER, sep="\n", flush=True)
    failed = []
    for device in devices:
        for name in args.rows:
            start_time = time.monotonic()
            try:
                for row in ROWS[name](device):
                    print(format_row(row, device), flush=True)
            except Exception:  # Still measure the remaining rows.
                traceback.print_exc()
                failed.append(f"{name} on {device}")
            print(f"{name} took {time.monotonic() - start_time:.0f} s.", file=sys.stderr)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
