"""on_driver.py GPU SCRIPT [ARG...]: runs a script on that GPU's driver, which executes nothing."""

import os
import sys

from drivers import DRIVERS, python_on

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in DRIVERS:
        sys.exit(f"{__doc__}\nThe GPUs are {', '.join(DRIVERS)}.")
    command, environment = python_on(sys.argv[1])
    os.execve(command[0], [*command, *sys.argv[2:]], environment)
