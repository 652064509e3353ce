"""One server on loopback that answers as any number of supervisors whose jobs are training."""

import asyncio
import json
import sys
import time

from aiohttp import web

STEP_SECONDS = 0.25
PHASES = {"input": 0.02, "compute": 0.8, "exchange": 0.15, "host": 0.03}
_STARTED = time.time()


async def records(request: web.Request) -> web.Response:
    now = time.time()
    steps = int((now - _STARTED) / STEP_SECONDS) + 10
    seconds, fresh = steps * STEP_SECONDS, min(steps - int(request.query["cursor"]), 40)
    budget = {phase: share * seconds for phase, share in PHASES.items()}
    answer = {
        "format": 1,
        "attempt": 1,
        "cursor": steps,
        "source": "keras3",
        "records": [[now, STEP_SECONDS, 1, 32]] * fresh,
        "totals": {
            "steps": steps,
            "examples": 32 * steps,
            "seconds": seconds,
            "lastStepTime": now,
            "buckets": [0] * 7 + [steps] + [0] * 9,
            "steady": {"steps": steps, "examples": 32 * steps, "seconds": seconds},
        },
        "budget": {"seconds": budget, "steady": budget, "steadySteps": steps},
        "signals": {
            "gradients": {"bytes": 10**8, "tensors": 8, "largest": [["dense/kernel", 3 * 10**7]] * 3},
            "ranks": [{"phase": "step", "exchange": budget["exchange"]}],
            "cpu": {"cores": 16},
            "network": {"sentBytes": steps * 10**8, "receivedBytes": steps * 10**8},
            "steady": {"seconds": seconds, "steps": steps, "cpuSeconds": seconds, "sentBytes": steps * 10**8},
        },
        "activity": {"quietSeconds": 0, "longestSeconds": 5, "phases": ["step"]},
    }
    return web.Response(text=json.dumps(answer))


async def ending(request: web.Request) -> web.Response:
    return await asyncio.Future()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/v1/records", records), web.get("/v1/ending", ending)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None)
