"""How a batch of trials runs. Engines see only a loop's `init`, `step`, `done` and `finish`."""

from jaxopt2.engines.choice import ENGINES, Choice, check_name
from jaxopt2.engines.primitive import explain, run
from jaxopt2.engines.sharding import within_shard

__all__ = ["ENGINES", "Choice", "check_name", "explain", "run", "within_shard"]
