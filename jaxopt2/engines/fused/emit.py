"""Writes a graph as IR for a layout.

Two rules keep it right. Memory: an array is overwritten only after its last reader, or by an
operation that reads each element just before it writes it. Lanes: a branch or loop body runs when
any lane wants it, under a mask, and writes to memory from outside it only in the masked lanes.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from jaxopt2.engines.fused import elementwise, joining
from jaxopt2.engines.fused.graph import Op, Region, Value
from jaxopt2.engines.fused.index import Index, Indices, last_axis
from jaxopt2.engines.fused.ir import BOOL, Num, Pointer, Variable
from jaxopt2.engines.fused.layout import Layout, Reduction, Shape
from jaxopt2.engines.fused.memory import Buffer
from jaxopt2.engines.fused.packing import write_function
from jaxopt2.engines.fused.schedule import Schedule
from jaxopt2.engines.fused.views import VIEWS
from jaxopt2.engines.fused.writers import UPDATES, WRITERS

Place = Buffer | Variable


@dataclasses.dataclass
class _Frame:
  """The buffers that the region being written may overwrite, and what is in them."""

  last_reads: dict[Value, int]
  contents: dict[Buffer, Value | None]
  hints: dict[Value, Buffer]  # Where a value should go to save a later copy.
  temporaries: list[Buffer] = dataclasses.field(default_factory=list)
  position: int = 0

  def last_read(self, buffer: Buffer) -> int:
    value = self.contents[buffer]
    return -1 if value is None else self.last_reads.get(value, -1)


class Emitter:
  def __init__(self, layout: Layout, schedule: Schedule):
    self.layout, self.schedule, self.code = layout, schedule, layout.code
    self.homes: dict[Value, Buffer | Num] = {}
    self.running: Num | None = None  # The lanes whose results matter here.
    self._mask_depth = 0
    self._depth_of: dict[Place, int] = {}
    self._elements: dict[tuple[Value, Indices], Num] = {}
    self._version = 0

  # Values

  def element(self, value: Value, at: Indices) -> Num:
    home = self.homes.get(value)
    if isinstance(home, Num):
      return home
    if value.constant is not None and home is None:
      if not any(i.terms for i in at):
        return self.code.constant(value.constant[tuple(i.constant for i in at)], value.dtype)
      table = Pointer(self.code.module.table(value.constant))
      home = Buffer(self.code, table, value.shape, value.dtype)
    known = self._elements.get((value, at))
    if known is None or (known.scope is not None and not known.scope.open):
      assert home is not None or value.op is not None
      known = home.load(at, self._version) if home else self._compute(value.op, at)  # type: ignore[arg-type]
      self._elements[value, at] = known
    return known

  def _compute(self, op: Op, at: Indices) -> Num:
    if op.name in VIEWS:
      return VIEWS[op.name](self, op, at)
    return elementwise.apply(op, *self.inputs(op, at))

  def inputs(self, op: Op, at: Indices) -> list[Num]:
    own = lambda x: tuple(i if size > 1 else Index() for i, size in zip(at, x.shape, strict=False))
    inputs = [self.element(x, own(x)) for x in op.inputs]
    flag = inputs[0]
    if op.name == "select_n" and flag.dtype == BOOL and flag.varying and op.outputs[0].size > 1:
      inputs[0] = flag.as_mask()
    return inputs

  def bind(self, value: Value, place: Place) -> None:
    """Says that `value` is now in `place`. A single number is read at once, into a register."""
    if isinstance(place, Variable):
      self.homes[value] = place.get()
    else:
      self.homes[value] = place.load(_origin(value)) if value.size == 1 else place

  def place_for(self, value: Value, varying: bool | None = None) -> Place:
    """New storage for a value of this type."""
    varying = value in self.schedule.varying if varying is None else varying
    if value.size != 1:
      return self.buffer_for(value, varying)
    variable = Variable(self.code, value.dtype, varying)
    self._depth_of[variable] = self._mask_depth
    return variable

  def buffer_for(self, value: Value, varying: bool) -> Buffer:
    buffer = self.layout.allocate(value.shape, value.dtype, varying)
    self._depth_of[buffer] = self._mask_depth
    return buffer

  # Writing to memory

  @contextlib.contextmanager
  def stage(self) -> Iterator[None]:
    """A stretch of code in which the arrays being read do not change."""
    self._version += 1
    self._elements.clear()
    with self.code.pinned():
      yield

  def each(
    self, shape: Shape, cost: int = 4, in_turn: bool = False, wide: bool = False
  ) -> Iterator[Indices]:
    with self.stage():
      if 0 not in shape:
        yield from self.layout.each(shape, cost, in_turn, wide)

  def mask(self, place: Place, condition: Num | None = None) -> Num | None:
    """The lanes in which `place` may be written here; None for all."""
    own = self._depth_of.get(place, self._mask_depth) == self._mask_depth
    if own or self.running is None or not place.varying:
      return condition
    return self.running if condition is None else self.running & condition

  def store(self, buffer: Buffer, at: Indices, value: Num, condition: Num | None = None) -> None:
    buffer.store(at, value, self.mask(buffer, condition))

  def copy(self, value: Value, place: Place, offset: Indices | None = None) -> None:
    if isinstance(place, Variable):
      if not value.is_unset or self.mask(place) is None:
        place.set(self.element(value, _origin(value)), self.mask(place))
    elif self.homes.get(value) is not place and not value.is_unset:
      axis = last_axis(value.shape)
      wide = axis == last_axis(place.shape) and self.schedule.is_contiguous(value, axis)
      for at in self.each(value.shape, self.schedule.cost(value) + 1, wide=wide):
        shifted = tuple(i + j for i, j in zip(at, offset, strict=True)) if offset else at
        self.store(place, shifted, self.element(value, at))
      self.layout.written(place)

  @contextlib.contextmanager
  def masked(self, lanes: Num, own: Sequence[Place] = ()) -> Iterator[None]:
    """Writes reach only `lanes`, except to places in `own`, whose other lanes hold nothing."""
    outer = self.running, self._mask_depth
    own = [place for place in own if self._depth_of.get(place) == self._mask_depth]
    if lanes.varying:
      self.running, self._mask_depth = lanes.as_mask(), self._mask_depth + 1
    self._depth_of.update(dict.fromkeys(own, self._mask_depth))
    yield
    self.running, self._mask_depth = outer
    self._depth_of.update(dict.fromkeys(own, self._mask_depth))

  def _among_running(self, flag: Num) -> Num:
    return self.running.select(flag, False) if flag.varying and self.running is not None else flag

  # Regions

  def region(
    self, region: Region, places: Sequence[Place | None], contents: Sequence[Value | None] = ()
  ) -> None:
    """Writes `region`, leaving its results in `places`, which hold `contents` to begin with."""
    held = dict(zip(places, contents, strict=False))
    writable = {place: held.get(place) for place in places if isinstance(place, Buffer)}
    frame = _Frame(self.schedule.last_reads(region), writable, self._hints(region, places))
    rules = {"cond": self._cond, "while": self._while, "joined": self._joined}
    with self.code.pinned():
      for frame.position, op in enumerate(region.ops):
        if op.outputs[0] not in self.schedule.lazy:
          rules.get(op.name, self._operation)(op, frame)
          self._release(frame, frame.position)
      self._deliver(region.results, places)
    self._release(frame, len(region.ops))

  def _hints(self, region: Region, places: Sequence[Place | None]) -> dict[Value, Buffer]:
    pairs = zip(region.results, places, strict=True)
    hints = {value: place for value, place in pairs if isinstance(place, Buffer)}
    for op in reversed(region.ops):
      for i, out in enumerate(op.outputs):
        if out in hints:
          for source in self._sources(op, i):
            hints.setdefault(source, hints[out])
    return hints

  def _sources(self, op: Op, i: int) -> list[Value]:
    """The values whose memory output `i` would like to take over."""
    if op.name == "cond":
      return [branch.results[i] for branch in op.regions]
    if op.name == "while":
      return [op.inputs[i]]
    return op.inputs[:1] if op.name in UPDATES else []

  def _release(self, frame: _Frame, position: int) -> None:
    for buffer in [b for b in frame.temporaries if frame.last_read(b) <= position]:
      frame.temporaries.remove(buffer)
      del frame.contents[buffer]
      self.layout.release(buffer)

  def _choose_buffer(
    self, op: Op, i: int, frame: _Frame, overwritable: set[Value]
  ) -> tuple[Buffer, Value | None]:
    """The buffer for output `i`, and what is in it that `op` still reads."""
    out = op.outputs[i]
    varying = out in self.schedule.varying
    candidates = [frame.hints.get(out), *map(self.homes.get, self._sources(op, i))]
    if op.name in elementwise.ELEMENTWISE or op.name == "joined":
      candidates += [b for b in frame.temporaries if frame.contents[b] in overwritable]
    for buffer in candidates:
      if not isinstance(buffer, Buffer) or buffer not in frame.contents:
        continue
      old, last = frame.contents[buffer], frame.last_read(buffer)
      fits = (buffer.shape, buffer.dtype, buffer.varying) == (out.shape, out.dtype, varying)
      free = last < frame.position or (last == frame.position and old in overwritable)
      if fits and free and old not in op.outputs:
        frame.contents[buffer] = out
        return buffer, old if last == frame.position else None
    buffer = self.buffer_for(out, varying)
    frame.temporaries.append(buffer)
    frame.contents[buffer] = out
    return buffer, None

  def _deliver(self, values: Sequence[Value], places: Sequence[Place | None]) -> None:
    """Copies all values to their places as if at the same moment."""
    moves = {p: v for v, p in zip(values, places, strict=True) if p and self.homes.get(v) is not p}
    blocks = lambda value, place: any(self.homes[v] is place for v in self.schedule.reads(value))
    parked = []
    while moves:
      ready = [p for p in moves if not any(blocks(value, p) for value in moves.values())]
      for place in ready:
        self.copy(moves.pop(place), place)
      if not ready:  # Each waits for another, as in a swap.
        place, value = moves.popitem()
        assert isinstance(place, Buffer)
        spare, stand_in = self.buffer_for(value, place.varying), Value(value.shape, value.dtype)
        self.copy(value, spare)
        self.homes[stand_in] = spare
        parked.append((stand_in, spare, place))
    for stand_in, spare, place in parked:
      self.copy(stand_in, place)
      self.layout.release(spare)

  # Operations

  def _operation(self, op: Op, frame: _Frame) -> None:
    out = op.outputs[0]
    if out.size == 1 and op.name not in WRITERS:
      with self.stage():
        if op.name == "reduce":
          ((_, self.homes[out], _),) = self.layout.reduce(self._reduction(op))
        else:
          with self.layout.single_numbers():
            self.homes[out] = self._compute(op, _origin(out))
      return
    overwritable = self.schedule.overwritable(op)
    wide = self.schedule.reads_contiguously(op, last_axis(out.shape))
    if op.name == "stage" or (op.name in elementwise.FUNCTIONS and self.layout.pack > 1):
      wanted = [i for i, value in enumerate(op.outputs) if value in frame.last_reads]
      buffers = {i: self._choose_buffer(op, i, frame, overwritable)[0] for i in wanted}
      write_function(self, op, buffers, wide)
      for i, buffer in buffers.items():
        self._filled(op.outputs[i], buffer)
      return
    buffer, _ = self._choose_buffer(op, 0, frame, overwritable)
    if op.name in WRITERS:
      WRITERS[op.name](self, op, buffer)
    elif op.name == "reduce":
      with self.stage():
        job = self._reduction(op)
        for at, value, condition in self.layout.reduce(job):
          for so_far in op.inputs[1:]:  # A sum over blocks of samples.
            value = job.combine(self.element(so_far, at), value)
          self.store(buffer, at, value, condition)
    else:
      for at in self.each(out.shape, self.schedule.op_cost(op) + 1, wide=wide):
        self.store(buffer, at, self._compute(op, at))
    self._filled(out, buffer)

  def _joined(self, op: Op, frame: _Frame) -> None:
    overwritable = self.schedule.overwritable(op)
    stored = [i for i, out in enumerate(op.outputs) if out.size > 1]
    buffers = {op.outputs[i]: self._choose_buffer(op, i, frame, overwritable)[0] for i in stored}
    self.homes.update(joining.write(self, op, buffers))
    for out, buffer in buffers.items():
      self._filled(out, buffer)

  def _filled(self, value: Value, buffer: Buffer) -> None:
    self.layout.written(buffer)
    self.bind(value, buffer)

  def _reduction(self, op: Op) -> Reduction:
    (x, *_), (out,), axes, combine = op.inputs, op.outputs, op.params["axes"], op.params["combine"]

    def term(at: Indices, inner: Indices) -> Num:
      kept, summed = iter(at), iter(inner)
      return self.element(
        x, tuple(next(summed if a in axes else kept) for a in range(len(x.shape)))
      )

    start = self.code.constant(elementwise.identity(combine, x.dtype), x.dtype)
    start = start.spread() if out in self.schedule.varying else start
    extent = tuple(x.shape[axis] for axis in axes)
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    lasts = (max((a for a in long if (a in axes) == summed), default=None) for summed in (0, 1))
    wide = [self.schedule.is_contiguous(x, axis) for axis in lasts]
    cost = self.schedule.op_cost(op)
    return Reduction(
      out.shape,
      extent,
      term,
      elementwise.ARITHMETIC[combine],
      start,
      cost,
      wide[0],
      wide[1],
      _is_gram(op),
    )

  def _cond(self, op: Op, frame: _Frame) -> None:
    index = self.element(op.inputs[0], ())
    places: list[Place] = []
    contents: list[Value | None] = []
    for i, out in enumerate(op.outputs):
      if out.size == 1:
        # Start from a result that exists already; its branch then has nothing to do.
        exists = lambda v: v in self.homes or v.constant is not None or v.is_unset
        known = [v for v in self._sources(op, i) if exists(v)]
        places.append(self.place_for(out))
        contents.append(known[0] if known else None)
        if known:
          self.copy(known[0], places[-1])
      else:
        buffer, old = self._choose_buffer(op, i, frame, set(self.schedule.op_reads(op)))
        places.append(buffer)
        contents.append(old)
    for number, branch in enumerate(op.regions):
      triples = zip(branch.results, places, contents, strict=True)
      wanted = [
        None if result is old and result.size == 1 else place for result, place, old in triples
      ]
      taken = self._among_running(index.equals(number))
      # Only the last branch may spoil other lanes: an earlier one's old values are still wanted.
      unwanted = lambda i: all(other.results[i].is_unset for other in op.regions[:-1])
      own = [p for i, p in enumerate(places) if branch is op.regions[-1] and unwanted(i)]
      with self.code.when(taken.any()), self.masked(taken, own):
        self.region(branch, wanted, contents)
    for out, place in zip(op.outputs, places, strict=True):
      self.bind(out, place)

  def _while(self, op: Op, frame: _Frame) -> None:
    test, body = op.regions
    # What the loop reads from outside must outlast every pass, so it cannot hold a carried value.
    outside = {*self.schedule.last_reads(test), *self.schedule.last_reads(body)}
    overwritable = set(self.schedule.op_reads(op)) - outside
    places = [
      self.place_for(out) if out.size == 1 else self._choose_buffer(op, i, frame, overwritable)[0]
      for i, out in enumerate(op.outputs)
    ]
    self._deliver(op.inputs, places)
    with self.code.loop() as go_on_if, self.code.pinned():
      self.bind_all(body.params, places)
      going = self._among_running(self.flag(test))
      go_on_if(going.any())
      with self.masked(going):
        self.region(body, places, body.params)
    self.bind_all(op.outputs, places)

  def bind_all(self, values: Sequence[Value], places: Sequence[Place]) -> None:
    for value, place in zip(values, places, strict=True):
      self.bind(value, place)

  def flag(self, region: Region) -> Num:
    """Writes a region whose result is one truth value, and returns that."""
    place = self.place_for(region.results[0])
    assert isinstance(place, Variable)
    self.region(region, [place])
    return place.get()


def _is_gram(op: Op) -> bool:
  """Whether a reduction is a matrix times its own transpose."""
  product = op.inputs[0].op
  if product is None or product.name != "mul" or op.params["axes"] != (2,):
    return False
  spreads = [x.op for x in product.inputs if x.op and x.op.name == "spread"]
  if len(spreads) != 2 or spreads[0].inputs != spreads[1].inputs or len(op.outputs[0].shape) != 2:
    return False
  axes, rows = {spread.params["axes"] for spread in spreads}, op.outputs[0].shape
  return rows[0] == rows[1] and axes in ({(0, 2), (1, 2)}, {(2, 0), (2, 1)})


def _origin(value: Value) -> Indices:
  return (Index(),) * len(value.shape)
