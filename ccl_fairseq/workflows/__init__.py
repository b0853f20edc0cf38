"""Whole jobs made of the other packages."""
