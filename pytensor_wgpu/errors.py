"""Every error that a user can cause. Only `Error` is public; the rest add Python's usual bases to it."""


class Error(RuntimeError):
    """The base class of the library's errors. Where one fits, they are also a `ValueError` or the like."""


class ArgumentError(Error, ValueError):
    """An argument, a setting or a file has a value that cannot be used."""


class ShapeError(ArgumentError):
    """Shapes do not fit an op or one another."""


class DTypeError(ArgumentError, TypeError):
    """A dtype, or a Python type, does not fit an op."""


class OutOfRangeError(Error, IndexError):
    """An index or a dimension is out of range."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class DivergenceError(Error, ArithmeticError):
    """Training has run into numbers that are not finite, a loss that blew up, or a collapse to chance."""

    cause = ""  # the first sentence of its message
    cure = ""  # and the last


class GradientError(Error):
    """Autograd cannot do what was asked."""


class CompileError(Error):
    """A compiled function does something that cannot be recorded."""


class DeviceError(Error):
    """A device is missing, or refused some work."""


class DeviceLostError(DeviceError):
    """The GPU was reset or removed, and its tensors are gone."""


class CannotWaitError(DeviceError):
    """A call would block, which a browser does not allow. Await its `_async` form."""


class LimitError(DeviceError, ValueError):
    """An op needs more than a limit of the device allows."""


class OutOfMemoryError(Error, MemoryError):
    """The memory budget, or the device's memory, is used up."""
