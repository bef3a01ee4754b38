"""NPLM, the kernel two-sample test of whether data follow the same distribution as a reference.

- Feature maps: `scaling`, `basis` (Nystrom) and `features`, which the monitor shares.
- Statistic: `solver` and `minimise`, on the matrices of `rows` and `cells`.
- Null distribution: `pooled`, `width` and `toys` for permutations, `frozen` for a pool, `null` for p-values.
- Other inputs: `weighted` and `strata`, `binned`, `categories`; `variations` and `profile` for nuisance parameters.
- Diagnosis: `diagnosis` and `fault_paths`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tymbal.nplm.settings import Settings

if TYPE_CHECKING:
    from tymbal.nplm.comparison import Comparison, FitResult, compare, fit
    from tymbal.nplm.frozen import FrozenTest, freeze, load
    from tymbal.nplm.tuning import tune

__all__ = ["Comparison", "FitResult", "FrozenTest", "Settings", "compare", "fit", "freeze", "load", "tune"]

_MODULE_BY_NAME = {
    **dict.fromkeys(("Comparison", "FitResult", "compare", "fit"), "comparison"),
    **dict.fromkeys(("FrozenTest", "freeze", "load"), "frozen"),
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    """Import the public `name` on first use, so that importing only the settings does not load SciPy."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
