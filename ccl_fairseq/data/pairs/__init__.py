"""Reading sentence pairs from parallel files, tables, JSON, translation memories and localisation files."""
