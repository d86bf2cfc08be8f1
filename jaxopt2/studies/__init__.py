"""Sweeps over problems, methods and settings, with statistics, pictures and storage."""
