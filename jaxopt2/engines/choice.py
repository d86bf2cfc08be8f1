"""Which engine runs a batch."""

from typing import NamedTuple

from jaxopt2.engines.loop import Batch, Loop

ENGINES = ("auto", "fused", "pool", "vmap")


class Choice(NamedTuple):
  """An engine, how it lays the trials out, and why it was chosen."""

  engine: str
  lanes: int
  reason: str


def check_name(engine: str) -> None:
  if engine not in ENGINES:
    raise ValueError(f"Unknown engine {engine!r}. Choose from {', '.join(ENGINES)}.")


def choose(loop: Loop, batch: Batch, engine: str, platform: str) -> Choice:
  if engine == "vmap":
    return Choice("vmap", batch.size, "asked for")
  return Choice("pool", min(batch.size, 32), "asked for")
