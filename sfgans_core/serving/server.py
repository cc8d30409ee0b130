"""The private socket on which wrapped processes and DataLoader workers request features."""

import contextlib
import json
import shutil
import socket
import socketserver
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

Message = dict[str, Any]
Reply = tuple[Message, BinaryIO | None]
"""A message, and a file that is passed as a descriptor, which avoids a copy and a race with cache eviction."""

MAX_TEMP_PATH_BYTES = 70  # A socket path is limited to 104 bytes.


class Server(socketserver.UnixStreamServer):
    """Answers one request at a time, in a directory that only the user can access."""

    request_queue_size = socket.SOMAXCONN
    timeout = 0.05

    def __init__(self, answer_request: Callable[[Message], Reply]) -> None:
        self.answer_request = answer_request
        parent = None if len(tempfile.gettempdir().encode()) <= MAX_TEMP_PATH_BYTES else "/tmp"
        self.directory = Path(tempfile.mkdtemp(prefix="sfgans-", dir=parent))
        self.address = str(self.directory / "socket")
        super().__init__(self.address, socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with request.makefile("rb") as stream:
            line = stream.readline()
        if not line.endswith(b"\n"):
            return
        message, file = self.answer_request(json.loads(line))
        reply = json.dumps(message).encode() + b"\n"
        with file or contextlib.nullcontext(), contextlib.suppress(ConnectionError):
            sent_byte_count = socket.send_fds(request, [reply], [file.fileno()]) if file else 0
            request.sendall(reply[sent_byte_count:])

    def server_close(self) -> None:
        super().server_close()
        self.remove_directory()

    def remove_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
