"""`python -m disttrain_trainer -- COMMAND...`. Any Python can read this file, to say that it is too old."""

import json
import os
import sys

# The operator knows this termination message.
TOO_OLD = "disttrain: no Python 3.7 or later to run the supervisor"

if sys.version_info >= (3, 7):  # noqa: UP036
    from disttrain_trainer.supervisor.cli import main

    sys.exit(main(sys.argv[1:]))
else:
    plan = json.loads(os.environ.get("DISTTRAIN_PLAN") or "{}")
    if plan.get("required"):
        with open(plan.get("finalFile", os.devnull), "w") as final:
            final.write(TOO_OLD)
        sys.exit(TOO_OLD)
    sys.stderr.write(TOO_OLD + ", so steps will not be counted\n")
    command = sys.argv[sys.argv.index("--") + 1 :]
    os.execvp(command[0], command)
