"""Run the command as ``python -m skhyper``."""

from skhyper._cli import main

if __name__ == "__main__":
    main()
