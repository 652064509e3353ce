"""A back end's line to one supervisor: what it last said, and whether it still answers.

It adds to what the back end sees of the pod or the process, and knows nothing that one answer cannot restore.
"""

import time
from dataclasses import replace

from disttrain.lifecycle.review import Contact, Observed, Order, State
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.records import Snapshot
from disttrain.telemetry.scraper import Endpoint, Scraper

_MISSES_TO_SILENCE = 2


class Line:
    def __init__(self, scraper: Scraper, meter: Meter, replica: str, born: int, endpoint: Endpoint) -> None:
        """`born` is the attempt in which the supervisor was started."""
        self.endpoint = endpoint
        self.run = born
        """The latest attempt that it is known to have begun."""
        self._scraper, self._meter, self._replica = scraper, meter, replica
        self._said: Snapshot | None = None
        self._heard_time = 0.0
        self._stacks: tuple[str, ...] = ()
        self._misses = 0

    @property
    def is_training(self) -> bool:
        """Whether it answers, takes orders, and has not said that its command ended."""
        said = self._said
        return bool(said and said.attempt and said.exit_code is None and not self._misses)

    @property
    def misses(self) -> bool:
        return self._misses >= _MISSES_TO_SILENCE

    async def ask(self, order: Order | None = None) -> bool:
        """Enters the answer in the ledger. False if there is none."""
        ledger, asked = self._meter.ledger, time.time()
        cursor = ledger.run(self._replica, self.run).cursor
        answer = await self._scraper.read(
            self.endpoint, cursor, (order.verb, order.attempt) if order else None
        )
        attempt = answer and answer.attempt
        if answer is None or (attempt or 0) > self._meter.job.status.attempts + 1:
            self._misses += 1
            return False
        if not self._is_behind(answer):
            same = (attempt or self.run) == self.run
            self.run = attempt or self.run
            self._stacks = tuple(answer.stacks) or (self._stacks if same else ())
            self._said = answer.model_copy(update={"records": [], "signals": None, "budget": None})
            self._heard_time, self._misses = max(asked, self._heard_time), 0
            ledger.enter(self._replica, self.run, answer, time.time())
        return True

    def completed(self, seen: Observed) -> Observed:
        """`seen` is running, as far as the back end can tell."""
        said = self._said
        if said is None:
            return replace(seen, contact=Contact.NONE if self.misses else Contact.UNTRIED)
        if said.attempt is None:  # It is of a release that takes no orders.
            return seen
        seen = replace(
            seen,
            contact=Contact.SILENT if self.misses else Contact.ANSWERS,
            run=self.run,
            heard_time=self._heard_time,
            activity=said.activity,
            stacks=self._stacks,
        )
        if said.exit_code is None:
            return seen
        return replace(
            seen,
            state=State.ENDED,
            held=True,
            exit_code=said.exit_code,
            end_time=said.end_time or 0,
            reason="OOMKilled" if said.out_of_memory else "",
            output=said.last_lines,
        )

    def _is_behind(self, answer: Snapshot) -> bool:
        """Answers can overtake each other."""
        said = self._said
        if said is None or answer.attempt is None:
            return False
        return (answer.attempt, answer.exit_code is not None) < (self.run, said.exit_code is not None)
