import sys

from molecule_assets.cli import main

if __name__ == "__main__":
    sys.exit(main())
