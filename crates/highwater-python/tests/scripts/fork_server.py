"""Imports the modules that its arguments name, and then runs many scripts without importing again.

Each line of its input is a JSON list of a folder, a script and its arguments. A forked child runs
them there as `python -m highwater` does, and the server prints the child's exit status.
"""

import gc
import importlib
import json
import os
import runpy
import sys

for module in sys.argv[1:]:
    importlib.import_module(module)
gc.collect()

for request in sys.stdin:
    folder, *sys.argv[1:] = json.loads(request)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    os.chdir(folder)
    os.environ["HIGHWATER_DIR"] = os.path.join(folder, "status")
    for stream in (1, 2):
        os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    runpy.run_module("highwater", run_name="__main__")
    # Taking the interpreter down would cost more than the script has.
    sys.stdout.flush()
    os._exit(0)
