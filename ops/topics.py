"""What a person or a webhook can be told of. Settings are read from here, so it imports no Django."""

from ocxlib.protocol.constants import Outcome

RECOVERED, MENTION, REVIEW, RELEASE, OUTAGE = "recovered", "mention", "review", "release", "outage"

OF_RUNS: dict[str, str] = {
    Outcome.FAILED.value: "A run fails",
    Outcome.LOST.value: "A run is lost with its node",
    Outcome.REFUSED.value: "A run is refused",
    RECOVERED: "A check that was failing passes again",
    Outcome.SUCCEEDED.value: "Any run succeeds",
    Outcome.STOPPED.value: "A run is stopped",
}
OTHERS = {
    MENTION: "Someone is mentioned in a change",
    REVIEW: "A change needs a review",
    RELEASE: "A release waits to be accepted",
    OUTAGE: "A served app is not healthy",
}
ALL = OF_RUNS | OTHERS
DEFAULT_OF_RUNS = [Outcome.FAILED.value, Outcome.LOST.value, Outcome.REFUSED.value, RECOVERED]
