"""Writing a trained model in forms that need neither fairseq nor this package."""
