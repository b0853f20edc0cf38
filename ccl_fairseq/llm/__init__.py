"""CCL in transformers: the Trainer, fine-tuning, generation and benchmarks. Nothing here imports fairseq."""
