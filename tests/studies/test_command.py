import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jaxopt2
from jaxopt2 import studies
from jaxopt2.studies import catalogue, command, options

PROBLEM = """
import jax, jaxopt2
from bowl_data import CENTRE

bowl = jaxopt2.Problem(
  lambda x: (x - CENTRE) @ (x - CENTRE), lambda key: jax.random.normal(key, (2,)), target=1e-3
)
"""
FLAGS = ["--problem=own_bowl.py", "--method=backprop", "--momentum=0.5,0.9", "--noreport"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
  """A user's folder, with a problem and one unbroken run of it in `reference`."""
  folder = tmp_path_factory.mktemp("home")
  (folder / "own_bowl.py").write_text(PROBLEM)
  (folder / "bowl_data.py").write_text("import numpy as np\nCENTRE = np.array([1.0, 2.0])")
  (folder / "broken.py").write_text(
    "import jaxopt2\nproblem = jaxopt2.Problem(lambda x: y, lambda k: 1.0)"
  )
  (folder / "study.flags").write_bytes("\r\n".join(["# A comment", "", *FLAGS, ""]).encode())
  with contextlib.chdir(folder):
    assert command.main(["--flagfile=study.flags", "--trials", "1001", "--out=reference"]) == 0
  return folder


@pytest.fixture
def launch(home):
  """Starts the command as a process of its own."""
  processes = []

  def start(*arguments, **variables):
    root = str(Path(jaxopt2.__file__).parents[1])
    env = os.environ | {"PYTHONPATH": root, "JAX_PLATFORMS": "cpu"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    line = [sys.executable, "-m", "jaxopt2", *arguments]
    processes.append(subprocess.Popen(line, cwd=home, env=env, **pipes))
    return processes[-1]

  yield start
  for process in processes:
    process.kill()
    process.communicate()


def output(process):
  out, err = process.communicate(timeout=200)
  assert process.returncode == 0, err
  return out


def assert_same_trials(folder, reference):
  """Exactly the same, where both ran on the same kind of device."""
  ours, theirs = studies.load(folder), studies.load(reference)
  exact = ours.manifest["device"]["kind"] == theirs.manifest["device"]["kind"]
  for found, expected in zip(ours.outcomes, theirs.outcomes, strict=True):
    for name in ("start_value", "evaluations", "value"):
      np.testing.assert_allclose(found[name][:1001], expected[name], rtol=0 if exact else 1e-6)


def test_the_library_does_not_load_the_studies():
  check = "import sys, jaxopt2; assert not {'jaxopt2.studies', 'matplotlib'} & set(sys.modules)"
  subprocess.run([sys.executable, "-c", check], check=True, cwd=Path(jaxopt2.__file__).parents[1])


def test_no_flags_is_the_papers_five_methods_on_xor():
  flags = options.define()
  options.parse(flags, [])
  study = options.study(flags)
  assert (study.problems, study.trials, flags.dtype) == (["xor"], 10_000, "float64")
  assert study.methods == ["backprop", "steepest_descent", "fletcher_reeves", "dfp", "powell_cg"]


def test_flags_become_a_grid():
  flags = options.define()
  grids = ["--grid=dfp.reset_every=none, 2", "--grid", "line_search=brent"]
  options.parse(flags, ["--trials=1e6", "--hidden=2, 3", "--method=all", *grids])
  study = options.study(flags)
  assert study.grid == {"hidden": [2, 3], "dfp.reset_every": [None, 2], "line_search": ["brent"]}
  assert study.trials == 1_000_000 and study.methods == [*jaxopt2.METHODS, "adam"]


@pytest.mark.parametrize(
  "arguments, message",
  [
    ("--trails=5", "Did you mean --trials? Choose from --problem, --method"),
    ("--problem=xorr", "Choose from xor, sincos, tan"),
    ("--method=cg", "Choose from backprop,"),
    ("--engine=fast", "Choose from auto, fused"),
    ("--trials=many", "--trials takes whole numbers"),
    ("--hidden=2.5", "--hidden takes whole numbers"),
    ("--learning_rate=-1", "learning_rate must be a number in"),
    ("--method=dfp --learning_rate=0.1", "takes the setting 'learning_rate'. Choose from"),
    ("--grid=momentum", "NAME=V1,V2"),
    ("--momentum=0.5 --grid=momentum=0.9", "given twice"),
    ("xor", "Unexpected argument 'xor'"),
    ("--flagfile=missing.flags", "missing.flags"),
    ("--problem=missing.py", "no file missing.py"),
    ("--problem=own_bowl.py:plate", "Choose from bowl"),
    ("--problem=broken.py", "broken.py, line 2: NameError"),
    ("--replot", "needs --out"),
    ("--replot --out=nowhere", "holds no study"),
    ("--processes=2", "--coordinator=HOST:PORT"),
    ("--method=backprop --out=own_bowl.py", "is a file"),
    ("--method=backprop --out=reference", "holds a different study"),
  ],
)
def test_a_mistake_gets_one_line(arguments, message, home, monkeypatch, capsys):
  monkeypatch.chdir(home)
  before = set(home.iterdir())
  assert command.main(arguments.split()) == 1
  out, err = capsys.readouterr()
  assert out == "" and err.count("\n") == 1 and message in err
  assert {path.name for path in set(home.iterdir()) - before} <= {"__pycache__"}


@pytest.mark.parametrize("name", ["own_bowl", "own_bowl:bowl", "own_bowl.py", "./own_bowl.py:bowl"])
def test_a_problem_is_found_in_a_file_or_a_module(name, home, monkeypatch):
  monkeypatch.chdir(home)
  label, problem = catalogue.find_problem(name)
  assert label == ("bowl" if ":" in name else "own_bowl") and problem.target == 1e-3


def test_help_and_replot(stored, capsys):
  assert command.main(["--help"]) == 0 and "--learning_rate" in capsys.readouterr().out
  assert command.main(["--replot", f"--out={stored}"]) == 0
  assert "Winner: powell_cg" in capsys.readouterr().out
  assert (stored / "figures" / "xor-histograms.png").exists()


def test_a_flag_file_is_spelt_out_in_the_manifest(home):
  assert studies.load(home / "reference").manifest["flags"][:4] == FLAGS


def test_two_devices_give_the_same_trials_and_a_second_run_finds_them(home, launch, monkeypatch):
  assert "Winner" in output(launch(*FLAGS, "--trials=1001", JAX_NUM_CPU_DEVICES="2"))
  monkeypatch.chdir(home)
  assert command.main([*FLAGS, "--trials=1001"]) == 0
  [folder] = (home / "jaxopt2-results").iterdir()
  assert studies.load(folder).manifest["device"]["count"] == 2
  assert_same_trials(folder, home / "reference")


def test_two_processes_give_the_same_trials(home, launch):
  with socket.create_server(("127.0.0.1", 0)) as free:
    address = f"127.0.0.1:{free.getsockname()[1]}"
  shared = [*FLAGS, "--trials=1001", "--out=hosts", f"--coordinator={address}", "--processes=2"]
  variables = {"JAX_COORDINATOR_BIND_ADDRESS": address, "no_proxy": "127.0.0.1"}
  processes = [launch(*shared, f"--process_id={i}", **variables) for i in range(2)]
  assert ["Winner" in output(process) for process in processes] == [True, False]
  assert json.loads((home / "hosts/manifest.json").read_text())["device"]["processes"] == 2
  assert_same_trials(home / "hosts", home / "reference")


def test_ctrl_c_ends_a_run_that_then_resumes(home, launch, monkeypatch, capsys):
  process = launch(*FLAGS, "--trials=2e9", "--out=long")
  while not (home / "long/parts/0000/0.npz").exists():
    assert process.poll() is None, process.communicate()
    time.sleep(0.02)
  process.send_signal(signal.SIGSTOP)  # Or it would run on while this test looks at it.
  monkeypatch.chdir(home)
  assert command.main([*FLAGS, "--out=long"]) == 1 and "Another run" in capsys.readouterr().err
  process.send_signal(signal.SIGINT)
  process.send_signal(signal.SIGCONT)
  assert "Interrupted" in process.communicate(timeout=60)[1] and process.returncode == 130

  kept = sum(len(np.load(part)["value"]) for part in (home / "long/parts/0000").glob("*.npz"))
  assert command.main([*FLAGS, f"--trials={kept + 1001}", "--out=long"]) == 0
  assert_same_trials(home / "long", home / "reference")
