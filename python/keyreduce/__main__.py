"""`python -m keyreduce` is the command `keyreduce`."""

import sys

from .cli import main

sys.exit(main())
