import dataclasses
import errno
import json
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import studies
from jaxopt2.studies import batches, storage

EVERYTHING = ["**/*"]


def bowl(centre=1.0):
  middle = np.array([centre, 2.0])
  init = lambda key: jax.random.normal(key, (2,))
  return jo.Problem(lambda x: jnp.sum((x - middle) ** 2), init, target=1e-3, max_evaluations=90)


STUDY = studies.Study(
  {"bowl": bowl()}, "backprop", {"momentum": [0.5, 0.9]}, trials=20, milestones=[0.1], curves=12
)


@pytest.fixture(scope="module")
def plan():
  return studies.plan(STUDY)


@pytest.fixture(scope="module")
def run(plan):
  """Runs the study in calls of eight trials, compiling once for all tests."""
  with pytest.MonkeyPatch.context() as patch:
    patch.setattr(batches.Runner, "_slots_per_device", lambda _: 8)
    patch.setattr(batches, "_FIRST_CALL_SHARE", 1)
    for name in ("compile_draw", "compile_trial"):
      compiled = getattr(batches.Runner(plan, plan.programs[0]), name)()
      patch.setattr(batches.Runner, name, lambda _, compiled=compiled: compiled)

    def run(folder, trials=20, **options):
      sized = plan._replace(study=dataclasses.replace(STUDY, trials=trials))
      return studies.run(sized, folder, report=False, **options)

    yield run


@pytest.fixture
def unbroken(run, tmp_path):
  run(tmp_path / "unbroken")
  return tmp_path / "unbroken"


def test_extending_runs_only_the_new_trials_and_matches_one_run(run, unbroken, tmp_path, contents):
  folder, done = tmp_path / "extended", []
  run(folder, trials=7, flags=["--trials=7"])
  results = run(folder, progress=lambda count, *_: done.append(count), flags=["--trials=20"])
  assert done[0] == 14 and contents(folder) == contents(unbroken)
  assert [earlier["flags"] for earlier in results.manifest["earlier_runs"]] == [["--trials=7"]]
  assert results.outcomes[0]["history"].shape[0] == 12


def test_a_kill_at_any_moment_loses_nothing(run, unbroken, tmp_path, monkeypatch, contents):
  folder, snapshots = tmp_path / "study", []

  def after_a_snapshot(action):
    def act(*args, **options):
      snapshots.append(shutil.copytree(folder, tmp_path / f"killed-{len(snapshots)}"))
      return action(*args, **options)

    return act

  with monkeypatch.context() as patch:
    for name in ("replace", "unlink"):  # The only ways in which what a run will read changes.
      patch.setattr(os, name, after_a_snapshot(getattr(os, name)))
    run(folder, trials=9)
    first_run = len(snapshots)
    run(folder)

  assert first_run > 15 and len(snapshots) > 35
  for i, snapshot in enumerate(snapshots):
    if i >= first_run:  # What was finished before can still be read.
      loaded = studies.load(snapshot)
      assert {len(outcome["value"]) for outcome in loaded.outcomes} in ({9}, {20})
    run(snapshot)
    assert contents(snapshot) == contents(unbroken), i
    assert contents(snapshot, EVERYTHING).keys() == contents(unbroken, EVERYTHING).keys()


@pytest.mark.parametrize("room", range(11))
def test_a_full_disk_loses_nothing(room, run, unbroken, tmp_path, monkeypatch, contents):
  writes = iter(range(room))

  def sync(descriptor):
    if next(writes, None) is None:
      os.ftruncate(descriptor, 10)
      raise OSError(errno.ENOSPC, "No space left on device")

  with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
    patch.setattr(os, "fsync", sync)
    run(tmp_path / "study")
  assert not list(tmp_path.rglob("*.unfinished"))
  run(tmp_path / "study")
  assert contents(tmp_path / "study") == contents(unbroken)


@pytest.mark.parametrize(
  "change, message",
  [
    ({"seed": 1}, "its seed is 0, not 1"),
    ({"grid": {"momentum": [0.5, 0.8]}}, "its method_settings is {'momentum': 0.9}"),
    ({"target": 0.01}, "its target is 0.001"),
    ({"problems": {"bowl": bowl(1.5)}}, "code or data of backprop on bowl has changed"),
    ({"methods": {"backprop": lambda momentum: jo.backprop(0.2, momentum)}}, "has changed"),
    ({"trials": 19}, "already holds 20 trials"),
  ],
)
def test_a_different_study_is_refused(change, message, unbroken, contents):
  before = contents(unbroken, EVERYTHING)
  with pytest.raises(ValueError, match=message):
    studies.run(dataclasses.replace(STUDY, **change), unbroken)
  assert contents(unbroken, EVERYTHING) == before


def test_a_folder_in_use_is_refused(run, unbroken):
  with storage.locked(unbroken):
    for use in (run, studies.replot):
      with pytest.raises(ValueError, match="Another run is using"):
        use(unbroken)


@pytest.mark.parametrize("name", ["summary.csv", "manifest.json", "figures", "report.html"])
def test_other_peoples_files_are_never_overwritten(name, run, tmp_path, contents):
  (tmp_path / name).write_text("[]")
  with pytest.raises(ValueError, match=name):
    run(tmp_path)
  assert contents(tmp_path, EVERYTHING) == {name: b"[]"}


def test_a_damaged_file_is_named_and_can_be_remade(run, unbroken, contents):
  before, path = contents(unbroken), unbroken / "trials" / "0001.npz"
  path.write_bytes(path.read_bytes()[:500])
  with pytest.raises(ValueError, match="0001.npz is damaged"):
    run(unbroken)
  path.unlink()
  run(unbroken)
  assert contents(unbroken) == before


def test_a_newer_format_is_refused(stored):
  path = stored / "manifest.json"
  path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
  with pytest.raises(ValueError, match="format version 2"):
    studies.load(stored)
