"""`python -m pympl_bench` is `pympl-bench`."""

from .cli import main

if __name__ == "__main__":
    main()
