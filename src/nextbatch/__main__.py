"""`python -m nextbatch`."""

from nextbatch.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
