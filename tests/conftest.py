import jax

# Both float widths are tested in one process: the library follows the dtype of the parameters.
jax.config.update("jax_enable_x64", True)
