"""A record of everything that a Python function could read, to tell when tracing it again is idle.

It follows closures, defaults, globals, attributes and the contents of arrays. Anything that it
does not fully understand, such as a file, a clock or a random generator, means no snapshot.
"""

import builtins
import dis
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import numpy as np

MAX_BYTES = 2**20  # Of arrays, which a snapshot keeps. Copying more costs as much as tracing.
_MAX_ITEMS = 2000

# Their functions depend on their arguments alone, except those that read files.
_LIBRARIES = {"jax", "jaxlib", "jaxopt2", "optax", "numpy", "math", "itertools", "collections"}
_RANDOM = ("numpy.random", "numpy.matlib")
_READERS = {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap"}
_BUILTINS = frozenset(
  """abs all any bool complex dict divmod enumerate filter float hash int isinstance len list map
  max min object pow range reversed round slice sorted str sum super tuple type zip""".split()
)
_CONSTANTS = {type(None), type(...), type(NotImplemented), bool, int, str, bytes, range}
_FIXED = {object, type(np.sum), type(vars(dis.Positions)["lineno"])}  # The last is a tuple's field.
_JITTED = type(jax.jit(abs))
_CALLABLES = {np.ufunc, _JITTED, jax.custom_jvp, jax.custom_vjp}
_ANY_ATTRIBUTE = {"__dict__", "__getattribute__", "format", "format_map"}
_WRAPPERS: dict[type, tuple[str, ...]] = {
  slice: ("start", "stop", "step"),
  functools.partial: ("func", "args", "keywords"),
  types.MethodType: ("__func__", "__self__"),
  staticmethod: ("__func__",),
  classmethod: ("__func__",),
  property: ("fget",),
}


class _Opaque(Exception):
  pass


class _Plain:
  """An object no larger than this has nothing outside its `__dict__`."""


class _Contents(bytes):
  __hash__ = bytes.__len__  # Comparing is far quicker than hashing.


class _Snapshot(tuple[Hashable, ...]):
  kept: list[Any]  # The objects that it knows by identity, so that no other gets theirs.


def snapshot(root: Any) -> Hashable | None:
  """Equal snapshots promise that `root` behaves alike. None promises nothing."""
  walk = _Walk()
  try:
    walk.visit(root)
    walk.visit_modules()
  except Exception:  # Not only _Opaque: looking at an object may run its own code.
    return None
  result = _Snapshot(walk.record)
  result.kept = walk.kept
  return result


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
  """The globals that `code` reads, and every name that it might use as an attribute."""
  instructions = list(dis.get_instructions(code))
  if any(i.opname in ("IMPORT_NAME", "STORE_GLOBAL") for i in instructions):
    return ("__import__",), ()
  inner = [_names(c) for c in code.co_consts if isinstance(c, types.CodeType)]
  read = [i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
  return sum((n[0] for n in inner), tuple(read)), sum((n[1] for n in inner), code.co_names)


@functools.cache
def _in_library(module: str | None) -> bool:
  name = str(module)
  return name.partition(".")[0] in _LIBRARIES and not name.startswith(_RANDOM)


def _is_ready_made(function: Any) -> bool:
  """Whether one of `_CALLABLES` is a library's own, and wraps nothing of the user's."""
  if isinstance(function, np.ufunc):
    return "O" not in function.types[0]
  inner, home = getattr(function, "__wrapped__", None), function.__module__
  if type(function) is _JITTED and type(inner) is types.FunctionType and not inner.__closure__:
    return _in_library(inner.__globals__.get("__name__"))
  return (
    _in_library(home) and vars(sys.modules[home]).get(getattr(function, "__name__", "")) is function
  )


class _Walk:
  def __init__(self) -> None:
    self.record: list[Any] = []
    self.kept: list[Any] = []
    self._seen: dict[int, tuple[int, Any]] = {}
    self._bytes = 0
    self._modules: list[types.ModuleType] = []
    self._attributes: dict[str, None] = {}

  def visit(self, value: Any) -> None:
    kind, note = type(value), self.record.append
    if len(self.record) > _MAX_ITEMS:
      raise _Opaque
    if kind in _CONSTANTS:
      note((kind, value))
    elif kind is float or kind is complex:
      note((kind, repr(value)))  # Which tells 0.0 from -0.0, and equates NaNs.
    elif kind in _FIXED or (kind in _CALLABLES and _is_ready_made(value)):
      self._identity(value)
    elif id(value) in self._seen:
      note(self._seen[id(value)][0])
    else:
      self._seen[id(value)] = len(self._seen), value
      note(kind)
      self._handler(value)(value)

  def _handler(self, value: Any) -> Callable[[Any], None]:
    kind = type(value)
    if kind is types.FunctionType:
      return self._function
    if kind is tuple or kind is list:
      return self._items
    if kind is dict:
      return lambda mapping: self._items([*mapping, *mapping.values()])
    if kind is types.ModuleType:
      return self._module
    if isinstance(value, np.dtype) or value is tuple.__new__:
      return self._identity
    if kind is np.ndarray or isinstance(value, np.generic | jax.Array):
      return self._array
    if kind in _WRAPPERS:
      return lambda wrapper: self._items([getattr(wrapper, name) for name in _WRAPPERS[kind]])
    if kind is jax.tree_util.PyTreeDef:
      return self._structure
    if kind is types.BuiltinFunctionType:
      return self._built_in
    return self._class if isinstance(value, type) else self._instance

  def _items(self, values: Iterable[Any]) -> None:
    for value in values:
      self.visit(value)
    self.record.append(None)

  def _identity(self, value: Any) -> None:
    self.kept.append(value)
    self.record.append(id(value))

  def _structure(self, tree: Any) -> None:
    if "CustomNode" in str(tree):  # Its class has methods, and its static fields may be anything.
      self._items([tree.node_data(), *tree.children()])
    else:
      self.record.append(tree)

  def _array(self, array: Any) -> None:
    if isinstance(array, jax.core.Tracer) or getattr(array.dtype, "hasobject", False):
      raise _Opaque
    self._bytes += array.nbytes
    if self._bytes > MAX_BYTES:
      raise _Opaque
    if isinstance(array, jax.Array):
      self._identity(array)
    else:
      self.record.append((array.dtype, array.shape, array.strides, _Contents(array.tobytes())))

  def _built_in(self, value: Any) -> None:
    module, name = value.__module__, value.__name__
    if name in _READERS or not (name in _BUILTINS if module == "builtins" else _in_library(module)):
      raise _Opaque
    self._identity(value)

  def _function(self, function: types.FunctionType) -> None:
    self._identity(function.__code__)
    self.record.append(function.__name__)
    self._items(cell.cell_contents for cell in function.__closure__ or ())
    space = function.__globals__
    if _in_library(space.get("__name__")):
      if function.__name__ in _READERS:
        raise _Opaque
      if "<locals>" not in function.__code__.co_qualname:
        return
    else:
      read, attributes = _names(function.__code__)
      self._attributes.update(dict.fromkeys(attributes))
      self._items(space[name] if name in space else getattr(builtins, name, None) for name in read)
    self._items([function.__defaults__, function.__kwdefaults__, vars(function) or None])

  def _class(self, kind: type) -> None:
    if kind.__module__ == "builtins" or _in_library(kind.__module__):
      return None if issubclass(kind, Exception) or kind is type(None) else self._built_in(kind)
    if type(kind) is not type:
      raise _Opaque
    self._identity(kind)
    self._items(kind.__bases__)
    for name, member in vars(kind).items():
      special = name.startswith("__") and name.endswith("__")
      if not special or (callable(member) and name != "__repr__"):
        self._items([name, member])

  def _instance(self, value: Any) -> None:
    kind = type(value)
    is_record = isinstance(value, tuple)
    plain = kind.__basicsize__ <= _Plain.__basicsize__ and kind.__dictoffset__ != 0
    if not (is_record or plain) or kind.__module__ == "jax._src.config":
      raise _Opaque
    self._items([kind, getattr(value, "__dict__", None), *(value if is_record else ())])

  def _module(self, module: types.ModuleType) -> None:
    if "__getattr__" in vars(module) and not _in_library(module.__name__):
      raise _Opaque
    self._identity(module)
    self._modules.append(module)

  def visit_modules(self) -> None:
    """A module may be handed from one function to another, so any name used anywhere counts."""
    checked: dict[types.ModuleType, int] = {}
    while pending := [m for m in self._modules if checked.get(m) != len(self._attributes)]:
      for module in pending:
        names, space = list(self._attributes)[checked.get(module, 0) :], vars(module)
        checked[module] = len(self._attributes)
        if not _in_library(module.__name__) and not _ANY_ATTRIBUTE.isdisjoint(names):
          raise _Opaque
        self._items(part for name in names if name in space for part in (name, space[name]))
