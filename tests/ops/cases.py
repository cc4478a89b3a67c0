"""Every op's cases. Each file's `cases(lib, F)` works with PyTorch and with pytensor_wgpu alike."""

from . import (
    cases_depthwise,
    cases_dtypes,
    cases_elementwise,
    cases_extremes,
    cases_fused,
    cases_habits,
    cases_half,
    cases_indexing,
    cases_integers,
    cases_layers,
    cases_maths,
    cases_networks,
    cases_products,
    cases_random,
    cases_rarer,
    cases_reductions,
    cases_shapes,
)

GROUPS = [
    cases_elementwise,
    cases_shapes,
    cases_indexing,
    cases_reductions,
    cases_networks,
    cases_products,
    cases_depthwise,
    cases_layers,
    cases_maths,
    cases_habits,
    cases_rarer,
    cases_integers,
    cases_fused,
    cases_half,
    cases_dtypes,
    cases_extremes,
    cases_random,
]


def all_cases(lib, F):
    """By name, as in "products/matmul-skinny"."""
    found = {}
    for group in GROUPS:
        for case in group.cases(lib, F):
            name = f"{group.__name__.rpartition('cases_')[2]}/{case.name}"
            assert name not in found, f"two cases are named {name}"
            found[name] = case._replace(name=name)
    return found
