"""One exception for each status of the C API."""


class Error(Exception):
    """Any failure of convjit."""


class InvalidError(Error, ValueError):
    """The request has no meaning."""


class UnsupportedError(Error, NotImplementedError):
    """The request has a meaning, but this build or this machine cannot serve it."""


class OutOfMemoryError(Error, MemoryError):
    """There is no memory for code, for scratch or on the device."""


class DeviceError(Error, RuntimeError):
    """A GPU or its driver failed."""
