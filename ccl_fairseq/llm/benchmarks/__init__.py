"""Table 1's benchmarks, on lm-evaluation-harness. Only `harness` and `task_files` import it."""
