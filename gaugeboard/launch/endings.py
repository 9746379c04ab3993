"""The ways in which a script ends."""

_LONGEST_MESSAGE = 500


class StepsTaken(SystemExit):
    """Ends a script after the steps that were asked for. `except Exception` lets it pass."""


def ending_of(error: BaseException | None) -> tuple[str, str]:
    """`ScriptEnded`'s `how` and `message`."""
    if isinstance(error, StepsTaken):
        return "stopped", ""
    # Lightning answers Ctrl-C with an exit of its own.
    exits = isinstance(error, SystemExit)
    if isinstance(error.__context__ if error and exits else error, KeyboardInterrupt):
        return "interrupted", ""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return "finished", ""
    if isinstance(error, SystemExit):
        what = "status" if isinstance(error.code, int) else "the message"
        return "exit status", f"{what} {error.code!r}"[:_LONGEST_MESSAGE]
    try:
        return "exception", f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE]
    except Exception:
        return "exception", type(error).__name__
