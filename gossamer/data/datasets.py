"""Another name for `gossamer.io.datasets`."""

import sys
from importlib import import_module

sys.modules[__name__] = import_module("gossamer.io.datasets")
