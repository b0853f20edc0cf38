"""Translating a document, and changing nothing in it but its text."""
