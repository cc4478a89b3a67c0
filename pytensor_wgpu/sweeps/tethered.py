"""The command line, in a process that ends with the one that started it, however that one ends."""

import os
import runpy
import threading


def _end_with_parent() -> None:
    while os.read(0, 1):  # the parent holds the other end of this pipe
        pass
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module("pytensor_wgpu", run_name="__main__")
