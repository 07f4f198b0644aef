"""Print the newest released Python on PATH or in pyenv, if it is newer than this one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

PROBE = "import sys, venv; print(sys.version_info.minor * (sys.version_info[3] == 'final'))"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


folders = [Path(folder) for folder in os.get_exec_path()]
if shutil.which("pyenv"):  # whose stand-ins on PATH fail for a version that is not selected
    folders += Path(output("pyenv", "root")).glob("versions/*/bin")
minors = {
    python: int(output(python, "-c", PROBE) or 0)
    for folder in folders
    for python in folder.glob("python3.*")
    if (match := re.fullmatch(r"python3\.(\d+)", python.name))
    and int(match[1]) > sys.version_info.minor
}
if minors and max(minors.values()):
    print(max(minors, key=minors.get))
