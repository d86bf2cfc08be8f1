import gzip
import json

import numpy as np
import pytest
import scipy.io

from jaxopt2.handwriting import files

UNIPEN = """.LEXICON "0" "1"
.SEGMENT DIGIT 0 ? "1"
.COMMENT 1 7 12
.PEN_DOWN
 10 90
 10 10
.PEN_UP
 30 30
.DT 100

.SEGMENT DIGIT 1-2 ? "4"
.PEN_DOWN
 5 9
 .5 4
.PEN_UP
.PEN_DOWN
 6 6
.PEN_UP
"""


@pytest.mark.parametrize(
  "name, content",
  [
    ("a.tra", UNIPEN.encode()),
    ("a.tra.gz", gzip.compress(UNIPEN.encode())),
    ("a.tra", UNIPEN.lower().replace("\n", "\r\n\r\n").replace(" ", "\t").encode("utf-8-sig")),
  ],
  ids=["plain", "gzipped", "resaved"],
)
def test_reads_unipen(tmp_path, name, content):
  (tmp_path / name).write_bytes(content)
  samples = files.read_unipen(tmp_path / name)
  assert [(s.label, s.writer, [stroke.tolist() for stroke in s.strokes]) for s in samples] == [
    (1, "7", [[[10, 90], [10, 10]]]),
    (4, None, [[[5, 9], [0.5, 4]], [[6, 6]]]),
  ]


@pytest.mark.parametrize(
  "name, content, message",
  [
    ("a", "", "no .SEGMENT"),
    ("a", "47,100,27,81,8\n", "no .SEGMENT"),
    ("a", UNIPEN[:-8], "middle of a stroke"),
    ("a", UNIPEN.replace("10 10", "10 nan"), "line 6 should hold two numbers"),
    ("a", UNIPEN.replace('? "4"', '? "x"'), "line 11 should end in a label"),
    ("a", UNIPEN.replace(".PEN_UP", "", 1), "before line 11 has no .PEN_UP"),
    ("a", UNIPEN + '.SEGMENT DIGIT 3 ? "2"', "line 19 has no strokes"),
    ("a", b"\x1f\x9d\x90", "gzip -d"),
    ("a.gz", gzip.compress(UNIPEN.encode())[:-20], "malformed"),
    ("a.gz", UNIPEN, "malformed"),
  ],
  ids=range(10),
)
def test_malformed_unipen_is_named(tmp_path, name, content, message):
  (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
  with pytest.raises(files.DataError, match=message):
    files.read_unipen(tmp_path / name)


@pytest.mark.parametrize("read", [files.read_pen_digits, files.read_capitals])
def test_a_missing_file_says_where_to_get_it(tmp_path, read):
  with pytest.raises(files.DataError, match="is missing. Download"):
    read(tmp_path)


def test_reads_the_capitals_from_alphadigits(tmp_path):
  table = np.empty((36, 2), object)
  for row, column in np.ndindex(table.shape):
    table[row, column] = np.full((20, 16), row, np.uint8)
  scipy.io.savemat(tmp_path / "binaryalphadigs.mat", {"dat": table})
  images = files.read_capitals(tmp_path)
  assert [picture[0, 0] - 10 for picture in images.pictures] == images.labels.tolist()
  assert images.labels.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


def test_strokes_are_drawn_the_right_way_up(tmp_path):
  path = tmp_path / "letters.json"
  path.write_text(json.dumps([{"label": "f", "strokes": [[[0, 0], [0, 9], [5, 9]]]}]))
  (picture,), labels, _ = files.read_capitals(path)
  assert labels.tolist() == [5] and picture[2, 2:-2].all() and not picture[-3, 5:].any()


@pytest.mark.parametrize(
  "name, content",
  [
    ("a.mat", ""),
    ("a.mat", "not a matrix"),
    ("a.mat", "not a matrix" * 50),
    ("a.json", "[{"),
    ("a.json", "{}"),
    ("a.json", '[{"label": "G", "strokes": [[[0, 0]]]}]'),
    ("a.json", '[{"label": "A", "strokes": [[1, 2]]}]'),
  ],
  ids=range(7),
)
def test_malformed_images_are_named(tmp_path, name, content):
  (tmp_path / name).write_text(content)
  with pytest.raises(files.DataError, match=f"{name} is malformed"):
    files.read_capitals(tmp_path / name)
