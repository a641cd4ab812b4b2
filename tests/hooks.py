"""Changing a part of seqmill in the processes of a project's commands, as a monkeypatch would."""

SITECUSTOMIZE = """
import sys
from importlib.machinery import PathFinder


class AfterImport:
    def find_spec(self, name, path, target=None):
        if name == {module!r}:
            spec = PathFinder.find_spec(name, path)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), exec({code!r}, vars(module)))
            return spec


sys.meta_path.insert(0, AfterImport())
"""


def after_import(project, module, code):
    """Run the code within that module, in each process that imports it. A project has one hook."""
    project.write("hooks/sitecustomize.py", SITECUSTOMIZE.format(module=module, code=code))
