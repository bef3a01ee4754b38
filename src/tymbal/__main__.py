"""`python -m tymbal` is the `tymbal` command."""

from tymbal.cli.main import main

if __name__ == "__main__":
    main()
