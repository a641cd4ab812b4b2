"""Holds a project's training at a chosen update, so that tests need not race it."""

from tests.hooks import after_import
from tests.project import wait_until

PATCH = """

def _with_brake(update):
    def braked(self, *arguments):
        while self.state.updates >= int(Path("brake").read_text()):
            Path(f"held-at-{self.state.updates}").touch()
            time.sleep(0.01)
        update(self, *arguments)

    return braked


Trainer.update = _with_brake(Trainer.update)
"""


class Brake:
    def __init__(self, project):
        self._folder = project.folder
        after_import(project, "seqmill.training.trainer", PATCH)
        self.release()

    def set(self, update):
        (self._folder / f"held-at-{update}").unlink(missing_ok=True)
        draft = self._folder / "brake.draft"
        draft.write_text(str(update), encoding="utf-8")
        draft.replace(self._folder / "brake")
        self._update = update

    def release(self):
        self.set(10**9)

    def wait(self, process):
        """Until the training that `process` runs stands still."""
        held = self._folder / f"held-at-{self._update}"
        wait_until(lambda: held.exists() or process.poll() is not None, "training is held")
        assert held.exists(), process.communicate()[0]
