"""An imitation of CuPy 13 with two GPUs, made of NumPy. It keeps the rules of CuPy's manual that NumPy lacks.

Each thread has a current device. New arrays are made there, and work on an array from another device is an error.
NumPy's arrays mix with CuPy's only through `array`, `asarray` and `get`. CuPy 14's additions are missing.
"""

import threading
from functools import partial, wraps
from types import ModuleType, SimpleNamespace

import numpy as np

FROM_VERSION_14 = {"astype", "bool", "concat", "cumulative_sum", "isdtype", "matrix_transpose", "unique_values"}
ARITHMETIC = "add", "sub", "mul", "truediv", "mod", "pow", "matmul", "and"
OTHER_OPERATORS = "neg", "eq", "ne", "lt", "le", "gt", "ge"


class _Current(threading.local):
    ids = (0,)  # The last is the current one.


_current = _Current()


class Device:
    def __init__(self, device=None):
        self.id = _current.ids[-1] if device is None else getattr(device, "id", device)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        _current.ids += (self.id,)

    def __exit__(self, *_):
        _current.ids = _current.ids[:-1]


def _unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, ndarray) and value.device != Device():
        raise ValueError(f"The array is on device {value.device.id}, and the current device is {Device().id}.")
    return value._values if isinstance(value, ndarray) else value


def _on_current_device(function):
    @wraps(function)
    def call(*arguments, **options):
        with np.errstate(all="ignore"):  # A GPU does not warn.
            found = function(*_unwrapped(arguments), **{name: _unwrapped(own) for name, own in options.items()})
        return ndarray(found) if isinstance(found, np.ndarray | np.generic) else found

    return call


class ndarray:
    __module__ = "cupy"

    def __init__(self, values):
        self._values, self.device = np.asarray(values), Device()
        self.shape, self.ndim, self.size, self.dtype = values.shape, values.ndim, values.size, values.dtype

    def get(self):
        return self._values.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_current_device(getattr(ufunc, method))(*inputs, **options)

    def __dlpack_device__(self):
        return 2, self.device.id  # DLPack's number for CUDA.

    def __bool__(self):
        return bool(self._values)

    def __len__(self):
        return len(self._values)

    __getitem__ = _on_current_device(np.ndarray.__getitem__)
    astype = _on_current_device(np.ndarray.astype)
    T = property(_on_current_device(np.transpose))


for _name in [*OTHER_OPERATORS, *ARITHMETIC, *(f"r{name}" for name in ARITHMETIC)]:
    setattr(ndarray, f"__{_name}__", _on_current_device(getattr(np.ndarray, f"__{_name}__")))


def asarray(values, dtype=None, copy=None):
    """It also brings an array from the host or from another device."""
    return ndarray(np.asarray(values._values if isinstance(values, ndarray) else values, dtype, copy=copy or None))


def _imitating(original, name):
    module = ModuleType(name)
    for key in set(original.__all__) - FROM_VERSION_14:
        value = getattr(original, key) if key not in np.__numpy_submodules__ else None
        is_function = callable(value) and not isinstance(value, type)
        setattr(module, key, _on_current_device(value) if is_function else value)
    return module


def modules():
    """For `sys.modules`."""
    cupy, linalg, fft = (_imitating(own, own.__name__.replace("numpy", "cupy")) for own in (np, np.linalg, np.fft))
    cuda = SimpleNamespace(Device=Device, stream=None)
    vars(cupy).update(ndarray=ndarray, asarray=asarray, cuda=cuda, linalg=linalg, fft=fft, __version__="13.6.0")
    found = {"cupy": cupy, "cupy.linalg": linalg, "cupy.fft": fft, "cupy.cuda": cuda, "cupy.cuda.device": cuda}
    cupy.array = partial(asarray, copy=True)
    return found | {"cupy_backends.cuda.api": SimpleNamespace(runtime=None)}  # An old array-api-compat imports it.
