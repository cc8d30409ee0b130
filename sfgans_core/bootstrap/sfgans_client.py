"""The client of the feature server, and the patch that routes `numpy.load` through it."""

import array
import functools
import json
import mmap
import os
import socket
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

    SendRequest = Callable[[dict[str, Any]], tuple[dict[str, Any], BinaryIO | None]]
    LoadOriginal = Callable[[str | None], Any]

BLOCK_BYTES = 2**18
"""A block of this size stays in the processor's cache between its multiplication and its addition."""
MIN_BYTES_PER_THREAD = 2**21
"""Below this size, starting a thread costs more than it saves."""
MAX_THREAD_COUNT = min(4, (os.cpu_count() or 1) // 2)
"""Loading in several threads offsets the latency of the request."""


def exchange_message(address: str, request: "dict[str, Any]") -> "tuple[dict[str, Any], BinaryIO | None]":
    """Return the reply and its attached file. Each request opens a new connection, which is safe across forks."""
    descriptors = array.array("i")
    reply = b""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps(request).encode() + b"\n")
        while not reply.endswith(b"\n"):
            part, ancillary_data, _, _ = connection.recvmsg(1 << 16, socket.CMSG_SPACE(descriptors.itemsize))
            if not part:
                raise ConnectionError("the server closed the connection")
            reply += part
            for _, _, packed in ancillary_data:
                descriptors.frombytes(packed)
    return json.loads(reply.decode()), os.fdopen(descriptors[0], "rb") if descriptors else None


def create_load_request(file: "Any") -> "dict[str, Any] | None":
    """Identify the file behind a path or an open file, if there is one."""
    try:
        is_open = hasattr(file, "read")
        stat = os.fstat(file.fileno()) if is_open else os.stat(file)
        name = getattr(file, "name", None) if is_open else file
        path = None if name is None or isinstance(name, int) else os.path.abspath(os.fsdecode(name))
    except (AttributeError, OSError, TypeError, ValueError):
        return None
    return {"kind": "load", "path": path, "identity": [stat.st_dev, stat.st_ino]}


def read_served_file(numpy: "Any", served: "BinaryIO", mmap_mode: "str | None") -> "Any":
    """Read the file that the server sent, which `numpy.load` could not map."""
    with served:
        if mmap_mode is None and get_thread_count(os.fstat(served.fileno()).st_size) == 1:
            return numpy.lib.format.read_array(served)
        numpy.lib.format.read_magic(served)
        shape, _, dtype = numpy.lib.format.read_array_header_1_0(served)
        # Writes stay in memory: the file is a cache entry.
        mode = "r" if mmap_mode in (None, "r", "readonly") else "c"
        mapped = numpy.memmap(served, dtype=dtype, mode=mode, offset=served.tell(), shape=shape)
    if mmap_mode:
        return mapped
    loaded = numpy.empty(shape, dtype)
    run_in_threads(numpy.copyto, loaded, numpy.asarray(mapped))
    return loaded


class Receiver:
    """Converts replies to arrays. Adding the noise in the client avoids two copies of each load."""

    def __init__(self, send_request: "SendRequest") -> None:
        self.send_request = send_request
        self._noise_by_id: "dict[str, Any]" = {}  # noqa: UP037

    def __reduce__(self) -> "Any":
        return Receiver, (self.send_request,)

    def load_array(
        self, numpy: "Any", request: "dict[str, Any]", mmap_mode: "str | None", load_original: "LoadOriginal"
    ) -> "Any":
        """`load_original` reads the requested file, with a given `mmap_mode`."""
        reply, served = self.send_request(request)
        sample = reply.get("sample")
        mode = None if sample else mmap_mode
        loaded = read_served_file(numpy, served, "r" if sample else mode) if served else load_original(mode)
        if sample:
            stored = numpy.asarray(loaded)
            loaded = numpy.empty_like(stored, "f8" if stored.dtype.char == "d" else "f4")
            arrays = loaded, stored, self._get_noise(numpy, request, sample)
            target, features, noise = (values.T if sample["time_first"] else values for values in arrays)
            add_noise(numpy, target, features, noise, sample["start"], sample["strength"])
            if stored.dtype.char == "e":  # The program's other loads are float16 too.
                limit = float(numpy.finfo("e").max)
                loaded = loaded.clip(-limit, limit, out=loaded).astype("e")
        loaded = loaded.T if reply.get("transpose") else loaded
        if reply.get("contiguous") and not (mode and loaded.dtype.isnative):
            # torch requires native byte order, and another memory order changes a model's last bits.
            return numpy.ascontiguousarray(loaded, loaded.dtype.newbyteorder("="))
        return loaded

    def _get_noise(self, numpy: "Any", request: "dict[str, Any]", sample: "dict[str, Any]") -> "Any":
        if sample["noise"] not in self._noise_by_id:
            _, file = self.send_request(dict(request, noise=True))
            assert file is not None
            with file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._noise_by_id[sample["noise"]] = numpy.frombuffer(mapped, "f4").reshape(sample["shape"])
        return self._noise_by_id[sample["noise"]]


def add_noise(numpy: "Any", target: "Any", features: "Any", noise: "Any", start: int, strength: float) -> None:
    """Write `features + strength * noise` to `target`. The noise wraps around from `start`. All are (dim, time)."""

    def add_scaled(out: "Any", clean: "Any", unscaled: "Any") -> None:
        step = max(1, BLOCK_BYTES // max(1, out[:1].nbytes))
        for row in range(0, len(out), step):
            block = slice(row, row + step)
            numpy.multiply(unscaled[block], strength, out=out[block])
            numpy.add(out[block], clean[block], out=out[block])

    while features.shape[1]:
        part = noise[:, start : start + features.shape[1]]
        count = part.shape[1]
        run_in_threads(add_scaled, target[:, :count], features[:, :count], part)
        target, features, start = target[:, count:], features[:, count:], 0


def get_thread_count(size: int) -> int:
    return max(1, min(size // MIN_BYTES_PER_THREAD, MAX_THREAD_COUNT))


def run_in_threads(operation: "Callable[..., Any]", *arrays: "Any") -> None:
    """Apply `operation` to the same rows of each array. The threads end with the call, so a later fork is safe."""
    if arrays[0].strides[0] < arrays[0].strides[1]:
        arrays = tuple(values.T for values in arrays)
    count = get_thread_count(arrays[0].nbytes)
    chunk_length, errors = -(-len(arrays[0]) // count), []

    def process_chunk(index: int) -> None:
        try:
            operation(*(values[index * chunk_length : (index + 1) * chunk_length] for values in arrays))
        except Exception as error:
            errors.append(error)

    # Not an executor, which rejects tasks once the script's main thread has ended.
    threads = [threading.Thread(target=process_chunk, args=[index]) for index in range(1, count)]
    for thread in threads:
        thread.start()
    process_chunk(0)
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def patch_load(numpy: "Any", send_request: "SendRequest") -> "Callable[[], None]":
    """Replace `numpy.load`, and return a function that restores it."""
    original_load, receiver = numpy.load, Receiver(send_request)

    @functools.wraps(original_load)
    def patched_load(file: "Any", mmap_mode: "str | None" = None, *args: "Any", **kwargs: "Any") -> "Any":
        def load_original(mode: "str | None") -> "Any":
            return original_load(file, mode, *args, **kwargs)

        request = create_load_request(file)
        return receiver.load_array(numpy, request, mmap_mode, load_original) if request else load_original(mmap_mode)

    def set_load(function: "Any") -> None:
        numpy.load = numpy.lib.npyio.load = function

    set_load(patched_load)
    return lambda: set_load(original_load)
