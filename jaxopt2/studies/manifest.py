"""manifest.json: what a stored study is, and what made it."""

import dataclasses
import importlib.metadata
import json
import math
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from jaxopt2.studies.cell import Cell
from jaxopt2.studies.files import write_text
from jaxopt2.studies.programs import Plan

FORMAT_VERSION = 1
NAME = "manifest.json"
Manifest = dict[str, Any]

_PACKAGES = ("jaxopt2", "jax", "jaxlib", "llvmlite", "numpy", "scipy", "optax", "matplotlib")
_ABOUT_THE_RUN = ("flags", "engines_used", "device", "versions")
_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}  # JSON has no such numbers.


def identity(plan: Plan) -> Manifest:
  """Everything that decides a trial's result. Two studies are the same if this is."""
  study = plan.study
  return {
    "format_version": FORMAT_VERSION,
    "seed": int(study.seed),
    "dtype": ",".join(sorted({cell.dtype for cell in plan.cells})),
    "engine": study.engine,
    "milestones": [float(milestone) for milestone in study.milestones],
    "curves": int(study.curves),
    "cells": [dataclasses.asdict(cell) for cell in plan.cells],
  }


def describe(plan: Plan, flags: Sequence[str] | None) -> Manifest:
  """The manifest of a study that is about to start."""
  device = jax.devices()[0]
  return {
    "format_version": FORMAT_VERSION,
    "trials": 0,
    "flags": None if flags is None else list(flags),
    "engines_used": [None] * len(plan.cells),
    "device": {
      "platform": device.platform,
      "kind": device.device_kind,
      "machine": platform.machine(),
      "count": jax.device_count(),
      "processes": jax.process_count(),
    },
    "versions": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
    "earlier_runs": [],
  } | identity(plan)


def continued(old: Manifest, new: Manifest) -> Manifest:
  """`new`, remembering what made the trials that are already stored."""
  about = {key: old[key] for key in _ABOUT_THE_RUN}
  earlier = old["earlier_runs"] + [about] * any(old["engines_used"])
  return new | {"trials": old["trials"], "earlier_runs": earlier}


def difference(old: Manifest, new: Manifest) -> str | None:
  """In words, the first way in which the stored study `old` is not the study `new`."""
  pairs = [(key, old[key], new[key]) for key in ("seed", "dtype", "engine", "milestones", "curves")]
  listed = lambda manifest, key: list(dict.fromkeys(cell[key] for cell in manifest["cells"]))
  pairs += [
    (f"list of {key}s", listed(old, key), listed(new, key)) for key in ("problem", "method")
  ]
  pairs += [("number of cells", len(old["cells"]), len(new["cells"]))]
  both = list(zip(old["cells"], new["cells"], strict=False))
  pairs += [(key, was[key], now[key]) for was, now in both for key in now if key != "program"]
  for name, was, now in pairs:
    if was != now:
      return f"its {name} is {was}, not {now}"
  for was, now in both:
    if was["program"] != now["program"]:
      made_by = ", ".join(f"{p} {old['versions'][p]}" for p in ("jaxopt2", "jax"))
      return f"the code or data of {now['method']} on {now['problem']} has changed since {made_by}"
  return None


def cells(manifest: Manifest) -> list[Cell]:
  return [Cell(**cell) for cell in manifest["cells"]]


def read(folder: Path) -> Manifest:
  path = folder / NAME
  if not path.is_file():
    raise ValueError(f"{folder} holds no study: there is no {NAME}.")
  try:
    manifest = json.loads(path.read_bytes(), object_hook=_restore_infinities)
    if manifest["format_version"] == FORMAT_VERSION and cells(manifest):
      return manifest
  except (ValueError, KeyError, TypeError) as error:
    raise ValueError(f"{path} is damaged, or is not a jaxopt2 manifest ({error}).") from error
  raise ValueError(
    f"{path} has format version {manifest['format_version']}, and this jaxopt2 reads version "
    f"{FORMAT_VERSION}. Upgrade jaxopt2."
  )


def write(folder: Path, manifest: Manifest) -> None:
  strict = json.loads(json.dumps(manifest), parse_constant=str)
  write_text(folder / NAME, json.dumps(strict, indent=1) + "\n")


def _restore_infinities(entries: dict[str, Any]) -> dict[str, Any]:
  return {k: _INFINITIES.get(v, v) if isinstance(v, str) else v for k, v in entries.items()}


def _version(package: str) -> str | None:
  try:
    return importlib.metadata.version(package)
  except importlib.metadata.PackageNotFoundError:
    return None
