"""The OpenMP thread limit for macOS. On other systems, `sys.platform` is patched."""

import os
import subprocess
import sys

SCRIPT = """
import sys
from unittest.mock import patch

with patch.object(sys, "platform", "darwin"):
    import newsstand
assert not {"lightgbm", "sklearn", "torch"} & sys.modules.keys()

import lightgbm, torch
from threadpoolctl import threadpool_info

features = torch.rand(500, 500).exp().numpy()
lightgbm.train({"verbose": -1}, lightgbm.Dataset(features, features[0]), 1)
pools = [pool for pool in threadpool_info() if pool["user_api"] == "openmp"]
print({torch.get_num_threads(), *(pool["num_threads"] for pool in pools)})
"""


def test_every_openmp_runtime_has_one_thread_on_macos():
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert output == "{1}\n"
