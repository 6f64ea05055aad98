"""A relay between one worker and Redis, which can hold back what the worker says and deliver it late."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

_CHUNK_BYTES = 65536


class Relay:
    def __init__(self, path: Path, redis_path: str) -> None:
        self.url = f"unix://{path}"
        self._redis_path = redis_path
        self._cue: bytes | None = None
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def holding(self) -> bool:
        return not self._flowing.is_set()

    def hold_from(self, cue: bytes) -> None:
        """Holds the first message with `cue` in it, and all later ones on every connection."""
        self._cue = cue

    def release(self) -> None:
        with self._lock:
            self._cue = None
            self._flowing.set()

    def close(self) -> None:
        self.release()
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, worker: socket.socket) -> None:
        with worker, socket.socket(socket.AF_UNIX) as redis, suppress(OSError):
            redis.connect(self._redis_path)
            answering = threading.Thread(target=_pass_answers, args=(redis, worker), daemon=True)
            answering.start()
            with suppress(OSError):
                while data := worker.recv(_CHUNK_BYTES):
                    self._wait_if_held(data)
                    redis.sendall(data)  # even if the worker has long since hung up
            with suppress(OSError):
                redis.shutdown(socket.SHUT_WR)
            answering.join()

    def _wait_if_held(self, data: bytes) -> None:
        with self._lock:
            if self._cue and self._cue in data:
                self._flowing.clear()
        self._flowing.wait()


def _pass_answers(redis: socket.socket, worker: socket.socket) -> None:
    with suppress(OSError):
        while data := redis.recv(_CHUNK_BYTES):
            worker.sendall(data)
    with suppress(OSError):
        worker.shutdown(socket.SHUT_RDWR)
