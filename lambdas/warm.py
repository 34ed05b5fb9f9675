"""Start-up of a worker: everything is imported and the kernels are loaded before any task is forked.

`python -m lambdas.warm TAG` compiles the kernels when the image is built.
"""

from __future__ import annotations

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from flareless.fanout.worker.cores import WORKER_ENVIRONMENT

KERNELS = Path(__file__).parents[1] / "kernels"
# What every host is sure to have. Code built for the builder's own processor could crash on a worker's.
PROCESSORS = {
    "x86_64": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx,+bmi,+bmi2,+lzcnt"},
    "aarch64": {"NUMBA_CPU_NAME": "neoverse-n1", "NUMBA_CPU_FEATURES": "+neon"},
}
# The channels and filter size of each bank to compile for. The build context has it.
_BANKS_FILE = Path(__file__).with_name("banks.txt")


def _load(cache: Path | str) -> None:
    os.environ.update(WORKER_ENVIRONMENT | PROCESSORS[platform.machine()] | {"NUMBA_CACHE_DIR": str(cache)})
    import flareless.fanout.worker.handler
    import flareless.features.bank
    import flareless.features.parameters
    import flareless.featurizing.task
    import flareless.store.storage.bucket  # noqa: F401


def start() -> None:
    """Numba reads a cache only where it can write, and an image's files are read-only."""
    cache = tempfile.mkdtemp(prefix="kernels-")
    for source in KERNELS.glob("*/*"):
        target = Path(cache, source.parent.name)
        target.mkdir(exist_ok=True)
        shutil.copyfile(source, target / source.name)
    _load(cache)


def build(tag: str) -> None:
    _load(KERNELS)
    import flareless.learn.models.lasso  # noqa: F401
    from flareless.fanout.worker import image
    from flareless.features import convolution

    if image.fingerprint() != tag:
        sys.exit(f"this image is {image.fingerprint()}, and the driver that asked for it is {tag}")
    for line in _BANKS_FILE.read_text().splitlines():
        convolution.compile_kernels(convolution.Tiling.choose(*map(int, line.split())))


if __name__ == "__main__":
    build(*sys.argv[1:])
