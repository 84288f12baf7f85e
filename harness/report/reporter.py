"""What every reporter is."""

from harness.model.events import Event
from harness.model.results import Results


class Reporter:
    """Called from one thread, with `results` already advanced. RunStarted is first, RunFinished last."""

    def handle(self, event: Event, results: Results) -> None:
        """Must be quick: the scheduler waits meanwhile."""

    def tick(self, results: Results) -> None:
        """Called about four times a second."""

    def close(self) -> None:
        """Called last, also when the run broke off."""
