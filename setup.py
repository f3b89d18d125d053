"""Puts the manifest and the templates into a wheel. The rest is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithData(build_py):
    def run(self) -> None:
        # An editable install reads them from the clone.
        if self.editable_mode:
            return super().run()
        # What an earlier build left, such as a section since renamed, must not be shipped.
        data = Path(self.build_lib, "codegen", "data")
        for stale in (data, Path(self.build_lib, "generated")):
            shutil.rmtree(stale, ignore_errors=True)
        super().run()
        shutil.copytree("templates", data / "templates")
        shutil.copy("native_functions.yaml", data)


setup(cmdclass={"build_py": BuildWithData})
