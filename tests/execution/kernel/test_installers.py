import shlex

import pytest

from harness.execution.kernel.standalone.installers import is_install


@pytest.mark.parametrize(
    ("line", "installs"),
    [
        ("/opt/conda/bin/conda install --yes x", True),
        ("mamba env update -f environment.yml", True),
        ("PIP_NO_INPUT=1 /usr/bin/python3.11 -I -m pip -q install x", True),
        ("pip3 --proxy somewhere uninstall x", True),
        ("uv --directory app add x", True),
        ("python setup.py develop", True),
        ("pip show install", False),
        ("uv run install", False),
        ("conda env list", False),
        ("grep 'pip install' notes", False),
        ("python", False),
        ("", False),
    ],
)
def test_an_install_is_known_by_its_program_and_verb(line, installs):
    assert is_install(shlex.split(line)) == installs
