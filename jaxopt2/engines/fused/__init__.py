"""The fused engine: a compiler from a trial's loop to one kernel. WORKSPACE.md has its stages."""
