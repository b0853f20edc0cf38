"""Finding the pairs of a corpus that are misaligned or untranslated."""
