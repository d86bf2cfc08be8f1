"""Array indices as sums of multiples of bounded IR values, so that reshapes mostly cancel."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxopt2.engines.fused.ir import Code, Num


class _Term(NamedTuple):
  num: Num
  size: int  # 0 <= num < size.
  factor: int


@dataclasses.dataclass(frozen=True)
class Index:
  """`constant + sum(factor * num)`."""

  constant: int = 0
  terms: tuple[_Term, ...] = ()

  @staticmethod
  def of(num: Num, size: int) -> "Index":
    return Index(0, (_Term(num, size, 1),)) if size > 1 else Index()

  def __add__(self, other: "Index | int") -> "Index":
    if not isinstance(other, Index):
      return Index(self.constant + int(other), self.terms)
    merged = {term.num.text: term for term in self.terms}
    for term in other.terms:
      old = merged.get(term.num.text)
      merged[term.num.text] = old._replace(factor=old.factor + term.factor) if old else term
    return Index(self.constant + other.constant, tuple(t for t in merged.values() if t.factor))

  def __mul__(self, factor: int) -> "Index":
    terms = tuple(t._replace(factor=t.factor * int(factor)) for t in self.terms if factor)
    return Index(self.constant * int(factor), terms)

  @property
  def range(self) -> tuple[int, int]:
    """Bounds, both included. They may be loose."""
    spans = [term.factor * (term.size - 1) for term in self.terms]
    below, above = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
    return self.constant + below, self.constant + above

  def divmod(self, divisor: int, size: int) -> tuple["Index", "Index"]:
    """Quotient and remainder of an index in `range(size * divisor)`."""
    whole = tuple(
      t._replace(factor=t.factor // divisor) for t in self.terms if not t.factor % divisor
    )
    rest = Index(self.constant % divisor, tuple(t for t in self.terms if t.factor % divisor))
    if 0 <= rest.range[0] and rest.range[1] < divisor:
      return Index(self.constant // divisor, whole), rest
    first = self.terms[0].num
    quotient = Index.of(self.num(first.code, first.dtype) // divisor, size)
    return quotient, self + quotient * -divisor

  @property
  def first_lane(self) -> "Index | None":
    """The first lane's index, if each further lane's is one more."""
    varying = [term for term in self.terms if term.num.varying]
    if len(varying) != 1 or varying[0].factor != 1 or varying[0].num.scope is not None:
      return None
    return Index(self.constant, tuple(term for term in self.terms if not term.num.varying))

  def num(self, code: Code, dtype: np.dtype) -> Num:
    # Outer terms first and the constant last, so that partial sums are shared and hoisted.
    terms = sorted(self.terms, key=lambda term: term.num.scope.depth if term.num.scope else 0)
    parts = [term.num if term.factor == 1 else term.num * term.factor for term in terms]
    if self.constant or not parts:
      parts.append(code.constant(self.constant, dtype))
    return sum(parts[1:], parts[0])


Indices = tuple[Index, ...]


def strides_of(shape: Sequence[int]) -> tuple[int, ...]:
  return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def last_axis(shape: Sequence[int]) -> int | None:
  """The last that is longer than 1: the one along which a stored array is contiguous."""
  return max((axis for axis, size in enumerate(shape) if size > 1), default=None)


def ravel(indices: Indices, strides: Sequence[int]) -> Index:
  return sum((i * stride for i, stride in zip(indices, strides, strict=True)), Index())


def unravel(flat: Index, shape: Sequence[int]) -> Indices:
  indices = []
  for size, stride in zip(shape, strides_of(shape), strict=True):
    position, flat = flat.divmod(stride, size) if size > 1 else (Index(), flat)
    indices.append(position)
  return tuple(indices)
