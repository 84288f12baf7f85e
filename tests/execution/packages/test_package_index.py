import pip
import pytest

from harness.execution.packages.index import pip_settings, variables_for_pip, variables_for_uv
from harness.execution.packages.tools import LayerFailed

PIPS, UVS = "https://pip.invalid/simple", "https://uv.invalid/simple"


def test_pips_variables_win_over_its_install_section_and_that_over_global(tmp_path):
    (tmp_path / "pip.conf").write_text("[install]\nindex_url = b\ncert = b\n[global]\nindex-url = a\n")
    settings = pip_settings({"HOME": str(tmp_path), "PIP_CERT": "c"}, str(tmp_path), tmp_path)
    assert (settings["index-url"], settings["cert"]) == ("b", "c")


def test_the_nearest_of_pips_files_wins(tmp_path):
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text("[global]\ncert = far\nproxy = far\n")
    (tmp_path / "pip.conf").write_text("[global]\ncert = near\nfind-links =\n  it's\n  b\n")
    env = {"XDG_CONFIG_HOME": str(tmp_path), "PYTHONHOME": "/no"}
    settings = pip_settings(env, str(tmp_path), tmp_path)
    assert [settings[name].split() for name in ("cert", "proxy", "find-links")] == [
        ["near"],
        ["far"],
        ["it's", "b"],
    ]


def test_a_damaged_pip_conf_is_named_rather_than_passed_over_for_the_public_index(tmp_path):
    (tmp_path / "pip.conf").write_text(f"index-url = {PIPS}\n")
    with pytest.raises(LayerFailed, match=r"pip\.conf"):
        pip_settings({"HOME": str(tmp_path)}, str(tmp_path), tmp_path)


@pytest.mark.parametrize(
    "source", ["", "class ConfigurationError(Exception): pass\nclass Configuration: pass"]
)
def test_a_pip_that_keeps_its_settings_another_way_is_named_with_a_next_step(tmp_path, monkeypatch, source):
    (tmp_path / "pip/_internal").mkdir(parents=True)
    (tmp_path / "pip/_internal/configuration.py").write_text(source)
    monkeypatch.setattr(pip, "__file__", str(tmp_path / "pip/__init__.py"))
    monkeypatch.setattr(pip, "__version__", "99.0")
    with pytest.raises(LayerFailed, match=r"^nbharness cannot read .* pip 99\.0 .* older pip there\.$"):
        pip_settings({}, str(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("pyproject.toml", f'[tool]\nuv.pip = {{index-url = "{UVS}"}}', None),
        ("pyproject.toml", f'[[tool.uv.index]]\nurl = "{UVS}"\n[tool.other]\ndefault = true\n', PIPS),
        ("pyproject.toml", "[tool.uv", PIPS),
        ("uv.toml", f'index-url = "{UVS}"', None),
        ("pyproject.toml", f'[[tool.uv.index]]\nurl = "{UVS}"\ndefault = true\n', None),
        ("pyproject.toml", f'[[tool.uv.index]]\nurl = "{UVS}"\n', PIPS),
        ("pyproject.toml", f'[tool.other]\nindex-url = "{UVS}"\n', PIPS),
    ],
)
def test_uv_gets_pips_index_unless_it_has_its_own(tmp_path, file, text, expected):
    (tmp_path / file).write_text(text)
    variables = variables_for_uv({"index-url": PIPS}, {"HOME": str(tmp_path)}, tmp_path / "notebooks")
    assert variables.get("UV_INDEX_URL") == expected


def test_a_missing_folder_of_wheels_is_passed_over_as_pip_does(tmp_path):
    variables = variables_for_uv({"find-links": f"/no/such/folder\n{tmp_path}"}, {}, tmp_path)
    assert variables == {"UV_FIND_LINKS": str(tmp_path)}


def test_pip_gets_uvs_index_unless_it_has_its_own():
    env = {"UV_DEFAULT_INDEX": f"name={UVS}"}
    assert variables_for_pip({}, env) == {"PIP_INDEX_URL": UVS}
    assert variables_for_pip({"index-url": PIPS}, env) == {}
