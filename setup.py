"""All metadata is in pyproject.toml. This file serves tools that call setup.py."""

from setuptools import setup

setup()
