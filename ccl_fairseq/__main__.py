"""`python -m ccl_fairseq` is `ccl`, for launchers such as accelerate and torchrun."""

from .cli import main

if __name__ == "__main__":
    main()
