"""Removes files, and the folders that this empties. Runs on any Python.

Usage: remove.py FILE, where FILE holds a JSON list of paths.
"""

import json
import os
import sys

with open(sys.argv[1]) as listing:
    paths = json.load(listing)
for path in paths:
    if os.path.islink(path) or os.path.isfile(path):
        os.remove(path)
        folder = os.path.dirname(path)
        if not os.listdir(folder):
            os.removedirs(folder)
