"""Sentence pairs from parallel files, tables, TMX and JSON."""
