"""`python -m gar`."""

from gar.cli import main

if __name__ == "__main__":
    main()
