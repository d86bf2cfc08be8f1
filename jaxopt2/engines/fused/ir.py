"""Writes LLVM IR as text. `Num` gives IR values Python's operators.

Pure instructions are numbered by their text and placed in the outermost loop scope that has their
operands, which removes repeated and loop-invariant work as the code is written.
"""

import contextlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

BOOL, I8, I32, I64, F32, F64 = map(np.dtype, ("bool", "i1", "i4", "i8", "f4", "f8"))


class Module:
  """The functions and constants of one kernel. `lanes` is the width of a varying value."""

  def __init__(
    self, lanes: int = 1, float_bytes: int = 8, gpu: bool = False, quick_division: bool = False
  ):
    self.quick_division = quick_division  # A division costs less than eight multiply-adds.
    self.lanes, self.float_bytes, self.gpu = lanes, float_bytes, gpu
    self.definitions: dict[str, str] = {}
    self._tables: dict[bytes, str] = {}

  def type(self, dtype: np.dtype, varying: bool = False) -> str:
    floats = {F32: "float", F64: "double", BOOL: "i1"}
    name = floats.get(dtype) or f"i{8 * dtype.itemsize}"
    return f"<{self.lanes} x {name}>" if varying else name

  def table(self, array: np.ndarray) -> str:
    """A pointer to a constant copy of `array`."""
    data = np.ascontiguousarray(array).tobytes()
    if data not in self._tables:
      name = self._tables[data] = f"@table{len(self._tables)}"
      text = "".join(f"\\{byte:02X}" for byte in data)
      self.definitions[name] = f'{name} = private constant [{len(data)} x i8] c"{text}", align 16'
    return self._tables[data]

  def __str__(self) -> str:
    return "\n".join(self.definitions.values())


class Scope:
  def __init__(self, depth: int):
    self.depth = depth
    self.lines: list[str] = []
    self.known: dict[str, str] = {}
    self.open = True


class Pointer:
  def __init__(self, text: str, space: int = 0, scope: Scope | None = None):
    self.text, self.space, self.scope = text, space, scope
    self.type = f"ptr addrspace({space})" if space else "ptr"

  def __str__(self) -> str:
    return f"{self.type} {self.text}"


def positions(numbers: Iterable[int]) -> str:
  """The constant that says which lanes a shuffle takes."""
  listed = [f"i32 {number}" for number in numbers]
  return f"<{len(listed)} x i32> <{', '.join(listed)}>"


def _arithmetic(integer: str, real: str | None = None, swap: bool = False) -> Callable[..., "Num"]:
  def operate(self: "Num", other: Any) -> "Num":
    x, y = self.code.unify(self, other)
    x, y = (y, x) if swap else (x, y)
    name = f"{real}{x.code.float_flags}" if x.dtype.kind == "f" else integer
    return x.code.pure(f"{name} {x}, {y.text}", x.dtype, x.varying, x, y)

  return operate


def _comparison(name: str) -> Callable[..., "Num"]:
  def compare(self: "Num", other: Any) -> "Num":
    x, y = self.code.unify(self, other)
    if x.dtype.kind == "f":
      test = "fcmp une" if name == "ne" else f"fcmp o{name}"
    else:
      test = "icmp " + ("" if name in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u") + name
    return x.code.pure(f"{test} {x}, {y.text}", BOOL, x.varying, x, y)

  return compare


class Num:
  """A number in the IR: one scalar, or one for each lane if `varying`."""

  __slots__ = ("code", "text", "dtype", "varying", "scope")

  def __init__(self, code: "Code", text: str, dtype: np.dtype, varying: bool, scope: Scope | None):
    self.code, self.text, self.dtype, self.varying, self.scope = code, text, dtype, varying, scope

  @property
  def type(self) -> str:
    return self.code.module.type(self.dtype, self.varying)

  def __str__(self) -> str:
    return f"{self.type} {self.text}"

  def __bool__(self) -> bool:
    raise TypeError("An IR value has no truth value while the code is being written.")

  __add__ = __radd__ = _arithmetic("add", "fadd")
  __mul__ = __rmul__ = _arithmetic("mul", "fmul")
  __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swap=True)
  __truediv__, __rtruediv__ = _arithmetic("sdiv", "fdiv"), _arithmetic("sdiv", "fdiv", swap=True)
  __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")  # As unsigned.
  __and__, __or__, __xor__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
  __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
  signed_remainder, shift_right_logical = _arithmetic("srem"), _arithmetic("lshr")
  __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
  equals, differs = _comparison("eq"), _comparison("ne")

  def __neg__(self) -> "Num":
    return self.unary("fneg") if self.dtype.kind == "f" else 0 - self

  def __invert__(self) -> "Num":
    return self ^ -1

  def __abs__(self) -> "Num":
    return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

  def like(self, value: Any) -> "Num":
    return self.code.constant(value, self.dtype)

  def unary(self, instruction: str) -> "Num":
    return self.code.pure(f"{instruction} {self}", self.dtype, self.varying, self)

  def cast(self, instruction: str, dtype: np.dtype) -> "Num":
    target = self.code.module.type(dtype, self.varying)
    if target == self.type:
      return Num(self.code, self.text, dtype, self.varying, self.scope)
    return self.code.pure(f"{instruction} {self} to {target}", dtype, self.varying, self)

  def bitcast(self, dtype: np.dtype) -> "Num":
    return self.cast("bitcast", dtype)

  def astype(self, dtype: np.dtype) -> "Num":
    """Converts as XLA does: floats saturate to integers, and NaN becomes 0."""
    source, wider = self.dtype.kind, dtype.itemsize >= self.dtype.itemsize
    if dtype == BOOL:
      return self if source == "b" else self.differs(0)
    if dtype.kind == "f":
      instruction = {"f": "fpext" if wider else "fptrunc", "i": "sitofp"}.get(source, "uitofp")
      return self.cast(instruction, dtype)
    if source == "f":
      sign = "s" if dtype.kind == "i" else "u"
      name = f"llvm.fpto{sign}i.sat.{self._suffix(dtype)}.{self._suffix(self.dtype)}"
      return self.code.call(name, dtype, self)
    return self.cast(("sext" if source == "i" else "zext") if wider else "trunc", dtype)

  def _suffix(self, dtype: np.dtype) -> str:
    lanes = f"v{self.code.module.lanes}" if self.varying else ""
    return f"{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"

  def intrinsic(self, name: str, *others: Any) -> "Num":
    operands = self.code.unify(self, *others)
    return self.code.call(f"llvm.{name}.{operands[0]._suffix(self.dtype)}", self.dtype, *operands)

  def fma(self, factor: Any, addend: Any) -> "Num":
    """`self * factor + addend`, rounded once."""
    return self.intrinsic("fma", factor, addend)

  def select(self, chosen: Any, otherwise: Any) -> "Num":
    x, y = self.code.unify(chosen, otherwise)
    if self.varying:
      x, y = x.spread(), y.spread()
    result = self.code.pure(f"select {self}, {x}, {y}", x.dtype, x.varying, self, x, y)
    self.code.blends.add(result.text)
    return result

  def spread(self) -> "Num":
    """The same number in every lane."""
    code = self.code
    if self.varying or code.module.lanes == 1:
      return self
    if not self.text.startswith("%"):
      return Num(code, f"splat ({self})", self.dtype, True, None)
    vector, indices = code.module.type(self.dtype, True), code.module.type(I32, True)
    first = code.pure(f"insertelement {vector} poison, {self}, i32 0", self.dtype, True, self)
    text = f"shufflevector {first}, {vector} poison, {indices} zeroinitializer"
    return code.pure(text, self.dtype, True, first)

  def as_mask(self) -> "Num":
    """The same flags, held as wide as the floats they will select, not widened at every use."""
    size = self.code.module.float_bytes
    wide = self.cast("sext", np.dtype(f"i{size}"))
    # The fence costs no instruction, but LLVM cannot narrow what lies behind it.
    return wide.bitcast(np.dtype(f"f{size}")).intrinsic("arithmetic.fence").bitcast(wide.dtype) < 0

  def lanes(self) -> list["Num"]:
    picks = (f"extractelement {self}, i32 {lane}" for lane in range(self.code.module.lanes))
    return [self.code.pure(pick, self.dtype, False, self) for pick in picks]

  def shuffle(self, other: "Num", lanes: Sequence[int]) -> "Num":
    """A vector of the given lanes, where those of `other` are numbered after this one's."""
    text = f"shufflevector {self}, {other}, {positions(lanes)}"
    return self.code.pure(text, self.dtype, True, self, other)

  def any(self) -> "Num":
    """Whether this flag is set in any lane."""
    if not self.varying:
      return self
    name = f"llvm.vector.reduce.or.v{self.code.module.lanes}i1"
    return self.code.call(name, BOOL, self, varying=False)


class Code:
  """The body of one function."""

  def __init__(self, module: Module, float_flags: str = ""):
    self.module, self.float_flags = module, float_flags
    self.blends: set[str] = set()  # The results of `select`.
    self._entry: list[str] = []
    self._scopes = [Scope(0)]
    self._floor = 0  # Nothing is hoisted above this scope.
    self._count = 0

  def name(self) -> str:
    self._count += 1
    return f"v{self._count}"

  def constant(self, value: Any, dtype: np.dtype) -> Num:
    if dtype.kind == "f":
      text = "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    elif dtype == BOOL:
      text = "true" if value else "false"
    else:
      half = 1 << (8 * dtype.itemsize - 1)
      text = str((int(value) + half) % (2 * half) - half)
    return Num(self, text, dtype, False, None)

  def lane_numbers(self) -> Num:
    numbers = ", ".join(f"i64 {lane}" for lane in range(self.module.lanes))
    return Num(self, f"<{numbers}>", I64, True, None)

  def unify(self, *values: Any) -> list[Num]:
    """Makes Python numbers constants, and spreads everything if anything varies."""
    dtype = next(v.dtype for v in values if isinstance(v, Num))
    nums = [v if isinstance(v, Num) else self.constant(v, dtype) for v in values]
    return [v.spread() for v in nums] if any(v.varying for v in nums) else nums

  def place(self, text: str, *operands: Num | Pointer) -> tuple[str, Scope]:
    """Writes a pure instruction as far out as it can go, unless it is already there."""
    depth = max([self._floor, *(v.scope.depth for v in operands if v.scope)])
    for scope in self._scopes[: depth + 1]:
      if text in scope.known:
        return scope.known[text], scope
    name = scope.known[text] = f"%{self.name()}"
    scope.lines.append(f"{name} = {text}")
    return name, scope

  def pure(self, text: str, dtype: np.dtype, varying: bool, *operands: Num | Pointer) -> Num:
    name, scope = self.place(text, *operands)
    return Num(self, name, dtype, varying, scope)

  def do(self, text: str) -> None:
    """Writes an instruction with an effect, here."""
    self._scopes[-1].lines.append(text)

  @property
  def last_line(self) -> str | None:
    return self._scopes[-1].lines[-1] if self._scopes[-1].lines else None

  def result(self, text: str, dtype: np.dtype, varying: bool = False) -> Num:
    """Writes an instruction whose result depends on when it runs, here."""
    name = f"%{self.name()}"
    self.do(f"{name} = {text}")
    return Num(self, name, dtype, varying, self._scopes[-1])

  def pointer(self, text: str, space: int = 0) -> Pointer:
    made = self.result(text, I64)
    return Pointer(made.text, space, made.scope)

  def external(self, name: str, returns: str, *arguments: Any) -> str:
    """Declares a function unless it is defined, and gives the text of a call to it."""
    types = ", ".join(argument.type for argument in arguments)
    self.module.definitions.setdefault(f"@{name}", f"declare {returns} @{name}({types})")
    return f"call {returns} @{name}({', '.join(map(str, arguments))})"

  def call(self, name: str, dtype: np.dtype, *arguments: Num, varying: bool | None = None) -> Num:
    """Calls a pure function."""
    varying = any(v.varying for v in arguments) if varying is None else varying
    text = self.external(name, self.module.type(dtype, varying), *arguments)
    return self.pure(text, dtype, varying, *arguments)

  def offset(self, base: Pointer, element: str, index: Num | int) -> Pointer:
    index = index if isinstance(index, Num) else self.constant(index, I64)
    name, scope = self.place(f"getelementptr {element}, {base}, {index}", base, index)
    return Pointer(name, base.space, scope)

  def alloca(self, element: str, count: int = 1, zeroed: bool = False) -> Pointer:
    name = f"%{self.name()}"
    self._entry.append(f"{name} = alloca [{count} x {element}]")
    if zeroed:
      self._entry.append(f"store [{count} x {element}] zeroinitializer, ptr {name}")
    return Pointer(name)

  def variable(self, initial: Num) -> "Variable":
    variable = Variable(self, initial.dtype, initial.varying)
    variable.set(initial)
    return variable

  @contextlib.contextmanager
  def as_written(self) -> Iterator[None]:
    """No product written inside is fused with a sum, so every rounding is fixed."""
    flags, self.float_flags = self.float_flags, ""
    yield
    self.float_flags = flags

  @contextlib.contextmanager
  def pinned(self) -> Iterator[None]:
    """Nothing written inside moves above this point."""
    floor, self._floor = self._floor, len(self._scopes) - 1
    yield
    self._floor = floor

  @contextlib.contextmanager
  def _nested(self, before: Sequence[str], after: Sequence[str]) -> Iterator[Scope]:
    """Lines join the enclosing scope at the end, so whatever is hoisted comes before them."""
    scope = Scope(len(self._scopes))
    self._scopes.append(scope)
    yield scope
    self._scopes.pop().open = False
    self._scopes[-1].lines += [*before, *scope.lines, *after]

  @contextlib.contextmanager
  def when(self, condition: Num) -> Iterator[None]:
    body, end = self.name(), self.name()
    before = [f"br {condition}, label %{body}, label %{end}", f"{body}:"]
    with self._nested(before, [f"br label %{end}", f"{end}:"]), self.pinned():
      yield

  @contextlib.contextmanager
  def loop(self) -> Iterator[Callable[[Num], None]]:
    """Repeats its body. Gives a function that leaves the loop unless its argument holds."""
    head, end = self.name(), self.name()

    def go_on_if(condition: Num) -> None:
      rest = self.name()
      self.do(f"br {condition}, label %{rest}, label %{end}\n{rest}:")

    with self._nested([f"br label %{head}", f"{head}:"], [f"br label %{head}", f"{end}:"]):
      yield go_on_if

  @contextlib.contextmanager
  def count(self, start: Num, stop: Num | int, stride: int = 1) -> Iterator[Num]:
    counter = self.variable(start)
    with self.loop() as go_on_if:
      i = counter.get()
      go_on_if(i < stop)
      yield i
      counter.set(self.result(f"add nsw nuw {i}, {stride}", i.dtype))

  def define(self, name: str, header: str, last: str) -> None:
    body = "\n".join([*self._entry, *self._scopes[0].lines, last])
    self.module.definitions[f"@{name}"] = f"define {header} {{\n{body}\n}}"


class Variable:
  """A mutable number, which LLVM keeps in a register where it can."""

  def __init__(self, code: Code, dtype: np.dtype, varying: bool):
    self.code, self.dtype, self.varying = code, dtype, varying
    self._type = code.module.type(dtype, varying)
    self._slot = code.alloca(self._type)

  def get(self) -> Num:
    return self.code.result(f"load {self._type}, {self._slot}", self.dtype, self.varying)

  def set(self, value: Num, mask: Num | None = None) -> None:
    value = value if mask is None else mask.select(value, self.get())
    self.code.do(f"store {value.spread() if self.varying else value}, {self._slot}")


class Total:
  """A running sum, some of whose terms may be vectors whose lanes all belong to it."""

  def __init__(self, start: Num):
    self._single, self._vector = (start.code.variable(x) for x in (start, start.like(0).spread()))
    self._has_vectors = False

  def add(self, term: Num) -> None:
    part = self._vector if term.varying and not self._single.varying else self._single
    part.set(part.get() + term)
    self._has_vectors |= part is self._vector

  def get(self) -> Num:
    return sum(self._vector.get().lanes() if self._has_vectors else (), self._single.get())


def subroutine(attributes: str = "") -> Callable[[Callable[..., Num]], Callable[..., Num]]:
  """Compiles the decorated function once for each type, with exactly the roundings written."""

  def decorate(body: Callable[..., Num]) -> Callable[..., Num]:
    def call(*arguments: Num) -> Num:
      caller = arguments[0].code
      first, *rest = caller.unify(*arguments)
      name = f"jaxopt2_{body.__name__}_{first._suffix(first.dtype)}"
      if f"@{name}" not in caller.module.definitions:
        code = Code(caller.module)
        inputs = [
          Num(code, f"%x{i}", first.dtype, first.varying, None) for i in range(len(arguments))
        ]
        output = body(*inputs)
        header = f"internal {first.type} @{name}({', '.join(map(str, inputs))}) {attributes}"
        code.define(name, header, f"ret {output}")
      return caller.call(name, first.dtype, first, *rest)

    return call

  return decorate
