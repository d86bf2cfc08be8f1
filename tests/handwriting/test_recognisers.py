import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxopt2.handwriting import files, letters, pen, report, strokes
from jaxopt2.handwriting.images import image_features
from jaxopt2.handwriting.reading import best_path, edit_distance
from jaxopt2.handwriting.recogniser import Training, confusion

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared/data/handwriting"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no handwriting data in {DATA}")
SEVEN = [np.array([[0.0, 10], [8, 10], [2, 0]])]


def features(writing):
  return strokes.slice_features(strokes.normalise(writing))[1]


def test_slices_ignore_size_place_and_pen_speed_but_not_direction():
  assert features(SEVEN).shape == (4, 9)
  slower = [np.insert(SEVEN[0], 1, [[0, 10], [1, 10]], axis=0) * 30 + [500, -7]]
  np.testing.assert_allclose(features(slower), features(SEVEN), atol=1e-9)
  np.testing.assert_allclose(features([SEVEN[0][::-1]])[:, :6], -features(SEVEN)[:, :6], atol=1e-9)


@pytest.mark.parametrize("stroke", [[[3, 3]], [[0, 0], [0, 5]], [[0, 0], [5, 0]]])
def test_dots_and_straight_lines_have_features(stroke):
  rows = features([np.array(stroke, float)])
  assert len(rows) >= 1 and np.isfinite(rows).all()


def test_composing_places_characters_by_their_gaps():
  writing, spans = strokes.compose([SEVEN, [3 * SEVEN[0]], SEVEN], [0.2, -0.1])
  np.testing.assert_allclose(spans, [[0, 0.8], [1, 1.8], [1.7, 2.5]])
  np.testing.assert_allclose(np.ptp(np.vstack(writing), axis=0), [2.5, 1])


def test_image_features_ignore_margins_and_contrast():
  picture = np.triu(np.ones((8, 6)))
  np.testing.assert_allclose(image_features(9 * np.pad(picture, (1, 4))), image_features(picture))
  assert not image_features(np.zeros((4, 4))).any()


def test_best_path_beats_every_other():
  def paths(start):
    if start == len(blank):
      yield 0, []
      return
    yield from ((blank[start] + score, path) for score, path in paths(start + 1))
    for length, read in itertools.product(range(1, min(3, len(blank) - start) + 1), range(2)):
      run = outputs[start : start + length, read].sum() + bonus[length - 1, read]
      yield from ((run + score, [read, *path]) for score, path in paths(start + length))

  for seed in range(20):
    rng = np.random.default_rng(seed)
    outputs, blank, bonus = rng.random((6, 2)), rng.random(6), -0.4 * rng.random((3, 2))
    assert best_path(outputs, blank, bonus) == max(paths(0))[1]


def test_error_counts():
  assert [edit_distance("kitten", w) for w in ("kitten", "sitting", "", "itten")] == [0, 3, 6, 1]
  assert confusion([0, 0, 1], np.array([0, 1, 1]), 2).tolist() == [[1, 1], [0, 1]]


def test_draws_keep_training_and_test_samples_apart():
  samples = [files.PenDigit(d, w, SEVEN) for d in range(10) for w in "ab" for _ in range(11)]
  known, test = pen.draw_one_writer(np.random.default_rng(0), samples)
  assert (len(known), len(test), len({id(s) for s in known + test})) == (50, 60, 110)
  assert len({s.writer for s in known + test}) == 1
  with pytest.raises(files.DataError, match="needs 11 samples of 0, but the data has 10"):
    pen.draw_one_writer(np.random.default_rng(0), samples[1:11] + samples[22:33])


def test_the_bundled_digits_are_learnt_and_reported():
  data = letters.split(files.bundled_digits())
  scores = letters.score_all(data, 1, 0, Training(12, 20, 0.03))
  assert scores.accuracy > 0.9 and scores.truth.size + data.training.labels.size == 1797
  assert f"| all | 1 | {scores.truth.size} |" in report.accuracy_table({"all": scores}, {})
  panels = report.growth_and_confusion(scores, scores, data.names).axes
  assert sum(int(text.get_text()) for text in panels[2].texts) == scores.truth.size


@needs_data
def test_capitals():
  data = letters.split(files.read_capitals(DATA / "binaryalphadigs.mat"))
  assert letters.score_all(data, 1, 0).accuracy >= 0.9


@needs_data
def test_pen_digits_and_strings_of_unseen_writers():
  known, unseen = files.read_pen_digits(DATA)
  assert (len(known), len(unseen), len({s.writer for s in unseen})) == (7494, 3498, 14)
  reader = pen.train_reader(known[::5], 0, Training(16, 30, 0.03))  # A short training.
  assert pen.score(reader.recogniser, unseen[::5]).accuracy > 0.85
  assert pen.string_errors(reader, unseen[::5], (0.1, 0.4), 0)[0] < 0.2


def test_the_core_does_not_import_handwriting():
  code = (
    "import sys, jaxopt2; sys.exit(any('handwriting' in m or 'sklearn' in m for m in sys.modules))"
  )
  assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
