"""The library: records, models, ranking and evaluation, with no dependency on a server."""

import os
import sys

# On macOS, torch, LightGBM and scikit-learn each load their own libomp, and an OpenMP worker
# thread then segfaults (pytorch/pytorch#191933). With one thread there are no worker threads.
# Each copy reads the variable when it initializes, so this must precede all three imports.
if sys.platform == "darwin":
    os.environ["OMP_NUM_THREADS"] = "1"
