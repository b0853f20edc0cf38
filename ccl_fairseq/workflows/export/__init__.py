"""Finding a trained model, and writing it in forms that need no fairseq."""
