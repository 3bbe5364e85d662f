"""Several maps of one image into one (Borisov et al. 2021), with a file for each fusion.

The gateway reads their specs. So they write `scipy.special.expit` in full, which loads that module on first use.
"""

from importlib import import_module

from whyserve.explain.fusion.spec import FusionSpec

_MODULES = (
    "rbm",
    "rbm_metric",
    "rbm_robust",
    "guided",
    "mean",
    "variance",
)

FUSIONS: dict[str, FusionSpec] = {
    spec.name: spec for spec in (import_module(f"{__name__}.{module}").SPEC for module in _MODULES)
}
