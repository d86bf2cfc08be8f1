"""`python -m jaxopt2` is the `jaxopt2` command."""

from jaxopt2.studies.command import run

if __name__ == "__main__":
  run()
