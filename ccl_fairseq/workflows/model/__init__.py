"""Finding and loading a trained model, whichever command wrote it."""
