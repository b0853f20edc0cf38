"""Preparing parallel text for fairseq, from a user's files or a published corpus."""
