"""`python -m disttrain_trainer -- COMMAND...`. Any Python can read this file; one before 3.7 runs it bare."""

import os
import sys

if sys.version_info >= (3, 7):  # noqa: UP036
    from disttrain_trainer.supervisor.cli import main

    sys.exit(main(sys.argv[1:]))
else:
    sys.stderr.write("disttrain: this Python is older than 3.7, so steps will not be counted\n")
    command = sys.argv[sys.argv.index("--") + 1 :]
    os.execvp(command[0], command)
