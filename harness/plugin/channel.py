"""How xdist's workers call the driver, which lives in the controller, so that a model loads once for all of them."""

import sys
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from ..compute.replicas import packed, unpack


def _address(folder: Path) -> str:
    """A socket's path may have only about 100 bytes, so on Linux it goes by a name alone."""
    return f"\0{folder.name}" if sys.platform == "linux" else str(folder / "driver")


def serve(target: object, folder: Path, secret: str) -> None:
    """Until this process ends. Nothing is read from a caller who does not know the secret."""
    listener = Listener(_address(folder), "AF_UNIX", backlog=128, authkey=secret.encode())

    def reply(caller: Connection) -> None:
        with suppress(EOFError, OSError), caller:
            while True:
                method, arguments = caller.recv()
                caller.send_bytes(packed(getattr(target, method), *arguments))

    def accept() -> None:
        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=reply, args=[listener.accept()], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def call(folder: Path, secret: str, method: str, *arguments: object) -> Any:
    with Client(_address(folder), "AF_UNIX", authkey=secret.encode()) as driver:
        driver.send((method, arguments))
        return unpack(driver.recv_bytes())
