"""Compile the `paper` generator's kernels without a GPU, and print the shared memory of each.

python compile_kernels.py CAPABILITY SHARED_MEMORY
"""

import json
import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from sfgans_core.model.base import WINDOW
from sfgans_core.model.paper.backends.kernels import convolution, norm
from sfgans_core.model.paper.generator import PaperGenerator

capability, shared_memory = map(int, sys.argv[1:])
triton.runtime.driver.set_active(mock.Mock(get_current_target=lambda: GPUTarget("cuda", capability, 32)))
original_run, shared_bytes = triton.JITFunction.run, {}


def compile_only(kernel, *arguments, warmup, **options):
    compiled = original_run(kernel, *arguments, warmup=True, **options)
    shared_bytes[compiled.name] = max(shared_bytes.get(compiled.name, 0), compiled.metadata.shared)


triton.JITFunction.run = compile_only
with torch.no_grad():
    for windows in (1, 16):
        PaperGenerator(2048)(torch.zeros(windows, WINDOW, 2048), convolution.FusedBackend(shared_memory))
raw, gain = torch.zeros(2, 8, 64, dtype=torch.float16, requires_grad=True), torch.ones(64)
norm.FusedNorm.apply(raw, gain, gain, 0.2, raw).sum().backward()
print(json.dumps(shared_bytes))
