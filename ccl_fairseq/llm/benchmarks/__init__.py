"""Table 1's benchmarks, on lm-evaluation-harness. Only `harness` imports it."""
