"""Calls a function in the user's script, and saves each dict of arrays that it yields as an .npz file in a folder."""

import runpy
import sys
import zipfile
from pathlib import Path

import numpy

file, function, folder = sys.argv[1:]
sys.argv = [file]
sys.path.insert(0, str(Path(file).absolute().parent))
names = runpy.run_path(file)
if function not in names:
    sys.exit(f"{file} has no function {function}")
for number, feed in enumerate(names[function]()):
    with zipfile.ZipFile(Path(folder, f"loaded-{number:05}.npz"), "w") as archive:
        for name, value in feed.items():
            array = numpy.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                numpy.lib.format.write_array(member, array, allow_pickle=False)
if not any(Path(folder).iterdir()):
    sys.exit(f"{function} in {file} yields nothing")
