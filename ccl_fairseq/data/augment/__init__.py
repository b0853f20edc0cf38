"""Making new training inputs from a corpus: ciphers, recombined pairs and sampled subwords."""
