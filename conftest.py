"""Keeps the checkout off sys.path, so that our folders import only as `avconflict.*`."""

import sys
from pathlib import Path

sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
