"""`make bench`: each part runs in its own process, with the threads and instruction set that it states."""

import os
import platform
import subprocess
import sys

ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Workers run with these, and the peers gain from them as much.
ONE_CORE |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt",
    "OPENBLAS_CORETYPE": "Haswell",
}
AVX2 |= {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
PARTS = {
    "kernel": ("kernel", ONE_CORE),
    **({"avx2": ("kernel", ONE_CORE | AVX2)} if platform.machine() == "x86_64" else {}),
    "peak": ("peak", ONE_CORE),
    "record": ("record", ONE_CORE),
    "canvases": ("canvases", ONE_CORE),
    "functions": ("functions", ONE_CORE),
    "wide": ("wide", ONE_CORE),
    "estimators": ("estimators", {}),
    "folds": ("folds", {}),
    "ingest": ("ingest", {}),
    "slowest": ("slowest", {}),
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"no benchmark is called {', '.join(unknown)}; they are {', '.join(PARTS)}")
# A pinned BLAS kernel would slow the peers.
machine = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
for name in sys.argv[1:] or PARTS:
    module, environment = PARTS[name]
    print(f"\n## {name}", flush=True)
    script = f"from benchmarks.{module} import main; main()"
    subprocess.run([sys.executable, "-c", script], env=machine | environment, check=True)
