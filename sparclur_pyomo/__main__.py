"""``python -m sparclur_pyomo``."""

import sys

from sparclur_pyomo.cli import main

if __name__ == "__main__":
    sys.exit(main())
