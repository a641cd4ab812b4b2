"""Makes a project's training last as long as a test likes. Unlike one under `Brake`, a held
training still answers a signal."""

from tests.hooks import after_import

PATCH = """

def _with_hold(run):
    def held_run(self, out, stop_requested):
        first = None

        def hold_then_ask():
            nonlocal first
            first = first or self.state.updates
            while self.group.is_main and ({condition}):
                if stop_requested() or Path("released").exists():
                    break
                Path("held").touch()
                time.sleep(0.1)
            if self.group.is_main:
                Path("held").unlink(missing_ok=True)
            return stop_requested()

        run(self, out, hold_then_ask)

    return held_run


Trainer.run = _with_hold(Trainer.run)
"""
AFTER_A_FEW_UPDATES = "self.state.updates > first + 2"
IN_VALIDATION = "not self.model.training"


class Hold:
    """Holds the training at the same kind of point in each of its allocations."""

    def __init__(self, researcher, condition=AFTER_A_FEW_UPDATES):
        self._researcher, self._folder = researcher, researcher.project.folder
        after_import(
            researcher.project, "seqmill.training.trainer", PATCH.format(condition=condition)
        )

    def wait(self):
        self._researcher.wait_until((self._folder / "held").exists, "the training is held")

    def release(self):
        (self._folder / "released").touch()
