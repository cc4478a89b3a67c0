"""The public ops, and the calls that the cases make to them."""

import inspect
import sys
from pathlib import Path

import pytest

import pytensor_wgpu as pw
from pytensor_wgpu import functional as F

from .cases import all_cases
from .runner import run

FOLDER = Path(__file__).parent

# fmt: off
NOT_OPS = {
    "set_device", "get_default_device", "stats", "manual_seed", "compile", "gradcheck", "finfo", "is_tensor",
    "no_grad", "enable_grad", "is_grad_enabled", "inference_mode", "autocast", "save", "load",
    "numpy", "numpy_async", "tolist", "item", "size", "stride", "dim", "numel", "is_contiguous",
    "is_floating_point", "element_size", "cpu", "backward", "register_hook", "retain_grad", "requires_grad_",
    "detach_", "set_device_async", "is_autocast_enabled", "custom_op", "profile", "shards", "tune",
    "tune_async",
    "iinfo", "get_default_dtype", "set_default_dtype", "get_autocast_dtype", "promote_types", "result_type",
    "can_cast", "is_signed", "double",  # which only NumPy has: see core/test_dtypes.py
    "register_post_accumulate_grad_hook",
    "cdouble", "nelement", "ndimension", "cuda", "pin_memory",
    "set_printoptions", "get_device", "storage_offset", "data_ptr", "as_subclass",
}
# fmt: on

METHODS = dict.fromkeys([*vars(pw.Tensor), *dir(pw.Tensor)])  # an alias comes after its op
OPS = [
    (owner, name, function)
    for owner, names in [(F, F.__all__), (pw, pw.__all__), (pw.Tensor, METHODS)]
    for name in names
    if inspect.isfunction(function := getattr(owner, name)) and name[0] != "_" and name not in NOT_OPS
]


def calls_in_cases():
    """For each op's function, the `(args, kwargs)` that cases call it with."""
    calls = {function: [] for _, _, function in OPS}

    def spy_on(function):
        def spy(*args, **kwargs):
            if Path(sys._getframe(1).f_code.co_filename).parent == FOLDER:  # not as a part of another op
                calls[function].append((args, kwargs))
            return function(*args, **kwargs)

        return spy

    with pytest.MonkeyPatch.context() as patch:
        for owner, name, function in OPS:
            patch.setattr(owner, name, spy_on(function))
        for case in all_cases(pw, F).values():
            run(case, pw)
    return calls
