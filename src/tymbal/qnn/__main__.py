"""`python -m tymbal.qnn`, with a directory that holds only `tymbal` on PYTHONPATH."""

import sys

from tymbal.qnn.command import main

sys.exit(main(sys.argv[1:]))
