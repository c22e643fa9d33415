import sys

from wgba_mpi.cli import main

sys.exit(main())
