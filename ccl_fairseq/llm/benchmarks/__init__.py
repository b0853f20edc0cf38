"""The benchmarks of the paper's Table 1, on lm-evaluation-harness, which only `harness` imports."""
