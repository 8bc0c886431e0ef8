"""What the engine was built with, and what it found on this machine."""

from typing import Any

from pympl import _core


def _usable_cores() -> int:
    # joblib knows about affinity and the CPU quotas of containers.
    from joblib import cpu_count

    return int(cpu_count())


_core.set_core_counter(_usable_cores)


def get_config() -> dict[str, Any]:
    """`isa`, `available_isas`, `openmp`, `bfloat16`, `compiler` and `threads`."""
    return _core.build_info() | {"threads": _core.default_threads()}


def show_config() -> None:
    """Print the instruction set, OpenMP, the thread count and whether bfloat16 is native."""
    config = get_config()
    lines = {
        "instruction set": f"{config['isa']} (available: {', '.join(config['available_isas'])})",
        "OpenMP": config["openmp"] or "not in this build, so all work runs on one thread",
        "threads": config["threads"],
        "bfloat16": "native" if config["bfloat16"] else "not native; it computes in float32",
        "compiler": config["compiler"],
    }
    print("\n".join(f"{name + ':':<17}{value}" for name, value in lines.items()))
