"""Every primitive of the fused engine against XLA, on ordinary and extreme numbers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax
from jax.extend import core

from jaxopt2.engines.fused.elementwise import STAGED
from jaxopt2.engines.fused.program import SUPPORTED_PRIMITIVES
from tests.engines.harness import LAYOUTS, as_trial, assert_close, run_both

pytestmark = pytest.mark.parametrize("engine", LAYOUTS)
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])

EXACT = {
  **{name: getattr(lax, name) for name in "neg abs sign floor ceil is_finite square round".split()},
  "round_even": jnp.round,
  "to_bool": lambda x: x.astype(bool),
  **{
    f"to_{t}": lambda x, t=t: x.astype(t) for t in ["int8", "int32", "uint32", "int64", "float64"]
  },
  "bits": lambda x: lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}"),
  "relu": jax.nn.relu,
}
EXACT_PAIRS = {
  **{name: getattr(lax, name) for name in "add sub mul max min eq ne lt le gt ge rem".split()},
  "clamp": lambda x, y: lax.clamp(-abs(y), x, abs(y)),
  "copysign": jnp.copysign,
}
# XLA gives the special values; a wider float gives the digits, since XLA's own can be far off.
ROUNDED = {
  "exp": np.exp,
  "exp2": np.exp2,
  "expm1": np.expm1,
  "log": np.log,
  "log1p": np.log1p,
  "sqrt": np.sqrt,
  "rsqrt": lambda x: 1 / np.sqrt(x),
  "cbrt": np.cbrt,
  "logistic": lambda x: 1 / (1 + np.exp(-x)),
  **{name: getattr(np, name) for name in "sin cos tan sinh cosh tanh".split()},
  **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
  "erf": lambda x: scipy.special.erf(x.astype(float)),
  "erfc": lambda x: scipy.special.erfc(x.astype(float)),
}
ROUNDED_PAIRS = {"pow": np.power, "atan2": np.arctan2, "div": np.divide}
ACTIVATIONS = """relu6 sigmoid softplus sparse_plus soft_sign silu log_sigmoid leaky_relu
  hard_sigmoid hard_silu hard_tanh elu celu selu gelu squareplus mish softmax log_softmax
  logsumexp glu standardize""".split()


def edge_cases(dtype):
  info = np.finfo(dtype)
  limit = np.log(info.max)
  sizes = [0, 1e-30, info.eps, 0.5, 1, 1.5, 2, 2.5, 3, 1e3, limit - 0.1, limit + 0.1, 1e10, 1e22]
  sizes = np.array([*sizes, info.max / 8, info.max, np.inf], dtype)
  return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def samples(dtype, count=1000):
  rng, largest = np.random.default_rng(0), np.log(np.finfo(dtype).max)
  spread = rng.choice([-1, 1], count) * np.exp(rng.uniform(-0.9, 0.99, count) * largest)
  groups = [rng.uniform(-1, 1, count), rng.normal(0, 5, count), rng.normal(0, 200, count), spread]
  return np.concatenate([edge_cases(dtype), *groups]).astype(dtype)


def pairs(dtype):
  grid = np.array(list(itertools.product(edge_cases(dtype), repeat=2))).T
  x = samples(dtype)
  return np.concatenate([grid, [x, x[::-1]], [np.abs(x), np.roll(x, 1000)]], axis=1)


def assert_identical(ours, reference, name):
  np.testing.assert_array_equal(ours, reference, err_msg=name)
  if ours.dtype.kind == "f":
    zero = reference == 0
    np.testing.assert_array_equal(np.signbit(ours[zero]), np.signbit(reference[zero]), name)


def assert_rounded(ours, xla, exact, name, edges):
  info = np.finfo(ours.dtype)
  exact = exact.astype(ours.dtype)
  ulps = (
    16 if name == "pow" else 600 if name == "erfc" and ours.itemsize == 8 else 5
  )  # SciPy's own.
  if name == "logistic":  # Far down its tail, an eighth of an ulp of the input is many more.
    ulps = ulps - np.log(np.fmax(exact, info.tiny)) / 8
  close = np.isclose(ours, exact, ulps * info.eps, 8 * info.tiny, equal_nan=True)
  np.testing.assert_array_equal(ours[~close], exact[~close], name)
  special = (~np.isfinite(exact) | (exact == 0))[:edges]
  assert_identical(ours[:edges][special], xla[:edges][special], name)


@floats
def test_exact_elementwise(engine, dtype):
  apply = lambda x, y: {
    **{name: f(x) for name, f in EXACT.items()},
    **{name: f(x, y) for name, f in EXACT_PAIRS.items()},
  }
  ours, reference = run_both(apply, engine, *pairs(dtype))
  for name in ours:
    assert_identical(ours[name], reference[name], name)


@floats
def test_elementary_functions(engine, dtype):
  x = samples(dtype)
  ours, xla = run_both(lambda x: {name: getattr(lax, name)(x) for name in ROUNDED}, engine, x)
  for name, exact in ROUNDED.items():
    with np.errstate(all="ignore"):
      assert_rounded(
        ours[name], xla[name], exact(x.astype(np.longdouble)), name, len(edge_cases(dtype))
      )


def softplus_tail(x, library=jnp):
  return library.log1p(library.exp(-abs(x)))


@floats
def test_the_tail_of_softplus(engine, dtype):
  x = samples(dtype)
  exact = softplus_tail(x.astype(np.longdouble), np)
  assert_rounded(*run_both(softplus_tail, engine, x), exact, "softplus", len(edge_cases(dtype)))


@floats
def test_a_function_of_an_array_is_that_of_each_element(engine, dtype):
  """A CPU runs the first in stages, some of which the functions share."""
  x = np.resize(samples(dtype), (193, 7, 3))
  functions = vars(lax) | {
    "softplus_tail": softplus_tail,
    "pow": lambda x: x ** jnp.round(x / 3, 1),
  }
  apply = lambda x: {name: functions[name](-x) for name in STAGED} | {"alone": lax.cos(x)}
  whole, each = (jax.jit(jax.vmap(as_trial(apply, engine)))(y) for y in (x, x.ravel()))
  for name in whole:
    assert_identical(np.ravel(whole[name]), np.asarray(each[name]), name)


@floats
def test_elementary_functions_of_two(engine, dtype):
  x, y = pairs(dtype)
  apply = lambda x, y: {name: getattr(lax, name)(x, y) for name in ROUNDED_PAIRS}
  ours, xla = run_both(apply, engine, x, y)
  for name, exact in ROUNDED_PAIRS.items():
    with np.errstate(all="ignore"):
      wide = exact(x.astype(np.longdouble), y.astype(np.longdouble))
      assert_rounded(ours[name], xla[name], wide, name, len(edge_cases(dtype)) ** 2)


@floats
def test_gamma_functions(engine, dtype):
  x = samples(dtype)
  ours, xla = run_both(lambda x: (lax.lgamma(x), lax.digamma(x)), engine, x)
  edges, tolerance = len(edge_cases(dtype)), 256 * np.finfo(dtype).eps  # SciPy's, near poles.
  for got, reference, exact in zip(
    ours, xla, (scipy.special.gammaln, scipy.special.psi), strict=True
  ):
    special = ~np.isfinite(x[:edges]) | (x[:edges] == np.minimum(np.round(x[:edges]), -1))
    np.testing.assert_array_equal(got[:edges][special], reference[:edges][special])
    ordinary = np.isfinite(x) & ((x >= 0) | (x != np.round(x)))
    with np.errstate(over="ignore"):
      expected = exact(x[ordinary].astype(float)).astype(dtype)
    np.testing.assert_allclose(got[ordinary], expected, tolerance, tolerance)


INTEGER = "add sub mul div rem max min lt ge shift_left shift_right_logical shift_right_arithmetic"


def integer_operations(x, y):
  results = {name: getattr(lax, name)(x, y) for name in INTEGER.split()}
  others = x & y, x | y, x ^ y, ~x, -x, jnp.abs(x), jnp.sign(x), x**3, x // y, x % y
  casts = [x.astype(t) for t in ("bool", "int8", "uint16", "int64", "float32", "float64")]
  flags = (x > 0) & (y > 0), (x > 0) ^ (y > 0), (x > 0) < (y > 0), jnp.maximum(x > 0, y > 0)
  return results, others, casts, flags, lax.select_n(jnp.clip(x, 0, 2).astype("int32"), x, y, ~x)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_integers(engine, dtype):
  info = np.iinfo(dtype)
  values = [v for v in (info.min, -7, -1, 0, 1, 2, 7, 31, 32, 64, info.max) if v >= info.min]
  x, y = np.array(list(itertools.product(values, repeat=2)), dtype).T
  assert_close(*run_both(integer_operations, engine, x, y), ulps=0)


def array_operations(a, v, i):
  """`a` is (4, 6), `v` is (6,) and `i` holds three indices, some out of range or repeated."""
  table = np.arange(100.0, dtype=v.dtype)
  return {
    "views": (a.T, a[::-1, 1::2], a.reshape(3, 8), a.T.reshape(2, 12)[:, 3:], jnp.tile(v, (2, 2))),
    "reordered": lax.reshape(a, (8, 3), (1, 0)),
    "joins": (
      jnp.concatenate([a, v[None]]),
      jnp.stack([v, -v], 1),
      jnp.split(v, [1, 4]),
      *jnp.unstack(a),
    ),
    "pads": (jnp.pad(a, ((1, 0), (2, 3))), lax.pad(a, v[0], ((-1, 2, 1), (1, -2, 2)))),
    "shapes": (jnp.roll(v, 2), jnp.diag(a), jnp.diag(v), jnp.tril(a), jnp.trace(a), jnp.diff(v)),
    "empty": (v[:0], jnp.sum(a[:, :0], 1), jnp.concatenate([v[:0], v]), jnp.pad(v[:0], 1)),
    "sums": (a.sum(), a.sum(0), a.mean(1), a.prod(0), a.max(1), a.min(), jnp.var(v)),
    "flags": ((a > 0).any(0), (a > -1).all(1), lax.reduce_xor(i, (0,)), a > v),
    "positions": (
      a.argmax(1),
      a.argmin(0),
      v.argmax(),
      lax.argmax(table[:, None] + v[0], 0, "int8"),
    ),
    "running": (a.cumsum(1), lax.cumprod(a, 0, reverse=True), lax.cummax(v), lax.cummin(a, 1)),
    "dots": (
      a @ v,
      a.T @ a,
      v @ v,
      jnp.einsum("ij,ij->j", a, a),
      jnp.einsum("ij,ik,j->ki", a, a, v),
    ),
    "slices": (a[i[0]], lax.dynamic_slice(a, (i[1], i[2]), (2, 3)), v[i[2]]),
    "updates": (lax.dynamic_update_slice(a, v[None, :2], (i[0], i[1])), a.at[1].set(v)),
    "gathers": (v[i], a[i], a[:, i], a[i, i[::-1]], jnp.take(v, i), jnp.asarray(table)[7 * i]),
    "constant_gathers": (
      v[np.array([5, 0, 0])],
      jnp.asarray(table[:9])[i],
      a[np.triu_indices(4, 1)],
    ),
    "batched_gather": jnp.take_along_axis(a[:3], i[:, None], 1, mode="clip"),
    "scatters": (v.at[i].add(v[:3]), a.at[i].multiply(v), v.at[i].min(0.1), a.at[:, i].max(v[:3])),
    "more_scatters": (v.at[i[0]].set(9), v.at[i].subtract(1, mode="clip"), v.at[::2].set(a[0, :3])),
    "powers": (
      v**2,
      v**-3,
      v**0,
      v**5,
      [jax.jvp(lambda v, y=y: v**y, (v,), (v,)) for y in (1.0, 2.0, 3.0, 4.0)],
      jax.jvp(jnp.power, (abs(a), v), (a, v)),
      abs(v) ** i[0],
      jnp.log2(abs(v)),
      jnp.hypot(v, 2),
      jnp.ldexp(v, i[0] % 9),
      jnp.frexp(v),
    ),
    "gradients_of_slices": (
      jax.grad(lambda v: v[1:4] @ v[3:] + v[0] * v @ v)(v),
      jax.grad(lambda a: jnp.sum(a[1:] * a[:-1]) + a[2] @ v + a[:, 1:].sum())(a),
    ),
    "calls": (jax.checkpoint(jnp.sin)(v), lax.stop_gradient(v), lax.optimization_barrier((v, a))),
  }


def array_inputs(dtype, count=37):
  rng = np.random.default_rng(1)
  a, v = rng.normal(size=(count, 4, 6)).astype(dtype), rng.normal(size=(count, 6)).astype(dtype)
  a[0, 1, 2], a[1, 0, 0], a[2, 3], v[3, 4], v[4] = np.nan, np.inf, -np.inf, np.nan, 0
  i = rng.integers(-8, 9, (count, 3), np.int32)
  i[5], i[6] = (2**31 - 1, -(2**31), 2**30), 1
  return a, v, i


@pytest.mark.parametrize(
  "dtype, in_axes", [("float64", 0), ("float32", (None, 0, 0)), ("float32", (0, 0, None))]
)
def test_array_operations(engine, dtype, in_axes):
  args = array_inputs(dtype)
  if in_axes:
    args = [x[9] if axis is None else x for x, axis in zip(args, in_axes, strict=True)]
  assert_close(*run_both(array_operations, engine, *args, in_axes=in_axes))


def linear_algebra(a, b):
  matrix = a @ a.T + jnp.eye(len(a), dtype=a.dtype) * b[0, 0]  # Not always positive definite.
  triangle = a / 4 + 2 * jnp.eye(len(a), dtype=a.dtype)
  solves = [
    lax.linalg.triangular_solve(
      triangle,
      b if left else b.T,
      left_side=left,
      lower=lower,
      transpose_a=flip,
      unit_diagonal=unit,
    )
    for left, lower, flip in itertools.product([False, True], repeat=3)
    for unit in [left and lower and flip]
  ]
  shifted = jnp.stack([a @ a.T + k * jnp.eye(len(a), dtype=a.dtype) for k in (3, 5)])
  return jnp.isnan(jnp.linalg.cholesky(matrix)), jnp.linalg.cholesky(shifted), solves


@pytest.mark.parametrize("size, columns", [(1, 2), (3, 10), (19, 2), (5, 5), (4, 1)])
def test_linear_algebra(engine, size, columns):
  rng = np.random.default_rng(2)
  a, b = rng.normal(size=(21, size, size)), rng.normal(size=(21, size, columns))
  assert_close(*run_both(linear_algebra, engine, a, b))


def sorts_and_solves(a, v, i):
  tied = jnp.round(a)
  square = jnp.nan_to_num(a[:, :4], True, 1, 2, 3) + 9 * jnp.eye(4, dtype=a.dtype)[::-1]
  solve = lambda m: jnp.linalg.solve(m, square[0]).sum() + jnp.linalg.slogdet(m)[1]
  return {
    "sorts": (jnp.sort(v), jnp.argsort(tied, 0), jnp.sort(i, descending=True), jnp.median(a, 1)),
    "keys": (lax.sort((tied > 0, tied, a), num_keys=2), lax.top_k(tied + 0.5, 3), lax.top_k(i, 2)),
    "searches": [jnp.searchsorted(jnp.sort(v), a, side) for side in ("left", "right")],
    "lu": (lax.linalg.lu(jnp.stack([square, square.T])[:, :3]), lax.linalg.lu(square[:, :3])),
    "solves": (jax.value_and_grad(solve)(square), jnp.linalg.inv(square)),
    "singular": jnp.linalg.slogdet(square.at[:, 1].set(0)),
    "beta": jax.value_and_grad(jax.scipy.special.betaln)(square[0, 3], 2 + square[0, 0] ** 2),
  }


def test_sorts_and_solves(engine):
  dtype = ["float32", "float64"][engine != LAYOUTS[0]]
  assert_close(*run_both(sorts_and_solves, engine, *array_inputs(dtype)), ulps=256)


def windows(v):
  image, kernel = jnp.outer(v, v[::-1] + 1).reshape(2, 2, 3, 3), jnp.outer(v[:4], v[2:])
  convolve = lax.conv_general_dilated
  cases = [
    lambda x, k: jnp.convolve(x.ravel(), k[0], "same"),
    lambda x, k: convolve(x, k.reshape(2, 2, 2, 2), (1, 2), ((2, 1), (-1, 3)), (2, 1), (1, 2)),
    lambda x, k: convolve(x, k.reshape(4, 1, 2, 2), (1, 1), "SAME", feature_group_count=2),
    lambda x, k: convolve(
      x.T, k.reshape(2, 1, 2, 4), (2, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    ),
    lambda x, k: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 2), (1, 1, 2, 1), "SAME"),
    lambda x, k: lax.reduce_window(x, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), "SAME"),
    lambda x, k: lax.reduce_window(
      abs(x).clip(0.3), np.inf, lax.min, (1, 1, 3, 2), (1,) * 4, "VALID"
    ),
  ]
  squared = lambda case: lambda *args: jnp.sum(case(*args) ** 2)
  return [(case(image, kernel), jax.grad(squared(case), (0, 1))(image, kernel)) for case in cases]


def test_convolutions_and_pooling(engine):
  assert_close(*run_both(windows, engine, np.random.default_rng(5).normal(size=(9, 6))))


def control_flow(v, n):
  double = lambda carry: (carry[0] + 1, carry[2] * 2, carry[1][::-1] + v)  # Swaps two arrays.
  inner = lambda x: lax.while_loop(lambda y: y.sum() < 9, lambda y: abs(y) + 0.5, x)
  scanned = lambda c, x: (jnp.tanh(c + x), (c * x, c.sum() > 0))
  return (
    lax.cond(v[0] > 0, jnp.sin, lambda x: x[::-1], v),
    lax.switch(n, [lambda: (v, v[0]), lambda: (2 * v, v[1]), lambda: (inner(v), v[0])]),
    lax.while_loop(lambda carry: carry[0] < n, double, (jnp.int32(0), v, -v)),
    jax.vmap(inner)(v.reshape(3, 2)),
    lax.platform_dependent(v, cpu=jnp.exp, cuda=jnp.exp, default=jnp.sin),
    lax.fori_loop(0, 5, lambda k, x: x.at[k].add(x[k + 1]), v),
    lax.scan(scanned, v[:2], v),
    lax.scan(scanned, v[:2], v, reverse=True),
    lax.scan(scanned, v[:2], v[:0]),
    lax.cond(
      n > 1, lambda: lax.scan(lambda c, _: (inner(c) - 3, c[0]), v, length=3)[1], lambda: v[:3]
    ),
    jax.grad(lambda x: lax.scan(scanned, x[:2], x)[1][0].sum())(v),
  )


@floats
def test_control_flow(engine, dtype):
  rng = np.random.default_rng(3)
  v, n = rng.normal(size=(41, 6)).astype(dtype), rng.integers(-1, 5, 41, np.int32)
  assert_close(*run_both(control_flow, engine, v, n))


def activations(v):
  functions = [getattr(jax.nn, name) for name in ACTIVATIONS]
  functions += [lambda x: jax.nn.gelu(x, approximate=False), jnp.tanh, jax.scipy.stats.norm.logcdf]
  return [(f(v), jax.grad(lambda x, f=f: jnp.sum(f(x) ** 2))(v)) for f in functions]


@floats
def test_activations_and_their_gradients(engine, dtype):
  v = np.random.default_rng(4).normal(0, 3, (33, 4)).astype(dtype)
  assert_close(*run_both(activations, engine, v), ulps=256)


def everything(a, v, i):
  unary = [*EXACT.values(), *(getattr(lax, name) for name in [*ROUNDED, "lgamma", "digamma"])]
  binary = [*EXACT_PAIRS.values(), *(getattr(lax, name) for name in ROUNDED_PAIRS)]
  others = array_operations(a, v, i), integer_operations(i, i), linear_algebra(a[:, :4], a)
  return (
    [f(v) for f in unary],
    [f(v, v) for f in binary],
    others,
    control_flow(v, i[0]),
    activations(v),
  )


def test_the_table_of_primitives_is_covered(engine):
  def names(jaxpr):
    inner = (
      name for eqn in jaxpr.eqns for j in core.jaxprs_in_params(eqn.params) for name in names(j)
    )
    return {eqn.primitive.name for eqn in jaxpr.eqns} | set(inner)

  expanded = lambda a, v, i: (everything(a, v, i), sorts_and_solves(a, v, i), windows(v))
  tested = names(jax.make_jaxpr(expanded)(*(x[0] for x in array_inputs("float64"))).jaxpr)
  # These only wrap or pass on their inputs, or exist in some versions of JAX alone.
  exempt = """remat2 closed_call eval_jaxpr custom_vjp_call name pvary reshard device_put stage
    sharding_constraint reduce_precision empty empty2 copy log2 one_minus_square polynomial fma
    fmuladd call_hi_primitive sinpi cospi lt_to le_to"""
  assert SUPPORTED_PRIMITIVES - tested - set(exempt.split()) == set()
