"""`ccl clean`: taking misaligned and untranslated pairs out of a corpus."""
