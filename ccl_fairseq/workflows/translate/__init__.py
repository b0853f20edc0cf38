"""Translating a user's lines or recordings with a trained model."""
