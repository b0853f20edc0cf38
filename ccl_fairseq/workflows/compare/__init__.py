"""Comparing methods of training: the engine, which the study in scripts/ uses too, and `ccl compare`."""
