"""Photographs to region features, and features to the sentences that they belong to."""
