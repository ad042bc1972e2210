"""A peer's process. It lives from job to job, so that its compiled code stays warm."""

import json
import os
import select
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.environments import interpreter

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


class PeerError(RuntimeError):
    """The peer's process ended without an answer."""


class Worker:
    def __init__(self, command: list[str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | ONE_THREAD,
            text=True,
        )

    @classmethod
    def of(cls, peer: str) -> "Worker":
        return cls([str(interpreter(peer)), "-P", str(Path(__file__).with_name("calls.py")), peer])

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: dict[str, Any], patience: float) -> dict[str, Any]:
        """The answer to a job. After ``patience`` seconds, or any other failure, the process is killed."""
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **job)
            try:
                print(file.name, file=self._process.stdin, flush=True)
                return self._answer(patience)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._log.close()

    def _answer(self, patience: float) -> dict[str, Any]:
        if not select.select([self._process.stdout], [], [], patience)[0]:
            raise TimeoutError(f"no answer within {patience:g} s")
        if line := self._process.stdout.readline():
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise PeerError(f"exit status {status}: {last_line}")
