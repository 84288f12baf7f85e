"""Secrets reach the kernel, and no file or stream of the real command."""

import base64
import json
import subprocess
import zipfile
from types import SimpleNamespace

import nbformat
import pytest

import harness as nbharness_api
from tests.in_pods import ON_THE_NODE, on_host_only, placing_kernels
from tests.masking.support import LETTERS, made_up
from tests.support import (
    NBHARNESS,
    code,
    nbharness,
    plain_environment,
    stored_results,
    wait_until,
    write_notebook,
    write_registry,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("end-to-end-secrets")]

# No escaping changes letters, so finding any of these words finds a secret however it is escaped.
WORDS = ["Zebrafinch", "Quokkaleap", "Wombatdigs", "Narwhalice", "Axolotlfin"]
SECRETS = {
    "TOKEN": "Zebrafinch-Quokkaleap",
    "PASSWORD": 'Wombatdigs "it\'s" <é&\\/>',
    "KEY": "-----BEGIN KEY-----\nNarwhalice0123456789\nAxolotlfin0123456789\n-----END KEY-----\n",
}
READ = "import os; values = [os.environ[name] for name in ('TOKEN', 'PASSWORD', 'KEY')]"

NOTEBOOKS = {
    "printed": [
        READ,
        """
        import base64, html, json, pprint, sys, time, urllib.parse
        for value in values:
            data = value.encode()
            print(value, repr(value), data, json.dumps(value), html.escape(value), urllib.parse.quote(value))
            print(base64.b64encode(b"user:" + data), base64.encodebytes(bytes(50) + data).decode())
            print(value.splitlines(), file=sys.stderr)
            for character in value:
                print(character, end="", flush=True)
            os.write(2, data + b"\\n")
        """,
        '!echo "$TOKEN"; echo "$KEY"; echo "$PASSWORD" | base64; ls {values[0]}',
        '%%bash\nset -x\ntest -n "$PASSWORD"',
        "print('\\x1b[1m'.join(values[0]))",
        "import atexit; atexit.register(print, values)",
    ],
    "displayed": [
        READ,
        """
        import html
        from IPython.display import HTML, JSON, Markdown, display
        for value in values:
            display(HTML(html.escape(value)), JSON({value: value}), Markdown(value), metadata={"of": value})
        display("before", display_id=True).update(values)
        """,
        "values",
    ],
    "widget": [
        READ,
        """
        from comm import create_comm
        state = {"_model_module": "@jupyter-widgets/output", "_model_name": "OutputModel", "outputs": []}
        widget = create_comm("jupyter.widget", {"state": state | {"_model_module_version": "1.0.0"}})
        request = get_ipython().kernel.get_parent()["header"]["msg_id"]
        widget.send({"method": "update", "state": {"msg_id": request}})
        for piece in (values[0][:10], values[0][10:]):
            print(piece, end="", flush=True)
        widget.send({"method": "update", "state": {"msg_id": ""}})
        """,
    ],
    "raised": [READ, "raise type(values[0], (Exception,), {})('x' * 270 + values[1] + values[2])"],
    "parameters": [
        code("token = password = key = pin = None", "parameters"),
        "import os; assert [token, password, key] == [*map(os.getenv, ['TOKEN', 'PASSWORD', 'KEY'])]",
        "get_ipython().run_cell(In[2] + '\\n1/0');",
    ],
    "highlighted": [
        READ,
        "_ = get_ipython().run_cell(f'x = {values!r}; 1/0 + {values[0]}')",
    ],
    "files": [
        READ,
        """
        import json, pathlib, pickle
        for folder in map(pathlib.Path, ["out", os.environ["NBHARNESS_OUTPUT_DIR"]]):
            folder.mkdir(exist_ok=True)
            (folder / "settings.json").write_text(json.dumps(values))
            (folder / "state.pickle").write_bytes(pickle.dumps(values))
            (folder / f"{values[0]}.txt").write_text("named")
        """,
    ],
    "died": [
        READ,
        "import time; print('>', values[0][:16], end='', flush=True); time.sleep(0.5); os._exit(3)",
    ],
    "installed": ["!pip install --no-index --find-links /no/$TOKEN $TOKEN"],
}


def leaks(*folders, printed=""):
    needles = [word.encode() for word in WORDS]
    for word in WORDS:
        needles += [base64.b64encode(word.encode()[start:][:6]) for start in range(3)]
    places = {
        path: bytes(path) + path.read_bytes() for f in folders for path in f.rglob("*") if path.is_file()
    }
    places["the terminal"] = printed.encode()
    return {
        f"{place}: {content[max(0, content.find(needle) - 30) :][:70]}"
        for place, content in places.items()
        for needle in needles
        if needle in content
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    for name, cells in NOTEBOOKS.items():
        write_notebook(folder / f"{name}.ipynb", *cells)
    write_notebook(folder / "undeclared.ipynb", "!env | grep TOKEN")
    parameters = {name: {"from_env": name.upper()} for name in ("token", "password", "pin")}
    entries = [
        {"path": "*.ipynb", "exclude": ["undeclared.ipynb", "parameters.ipynb"], "secrets": list(SECRETS)},
        {"path": "undeclared.ipynb"},
        {"path": "parameters.ipynb", "parameters": parameters},
        {"path": "files.ipynb", "artifacts": ["out"], "teardown": ['echo "$KEY" | tee out/late; exit 1']},
    ]
    write_registry(folder, {"notebooks": entries})
    (folder / "github").mkdir()
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(folder / "github/summary")}
    done = nbharness(
        folder,
        "run",
        "-v",
        "-p",
        "key",
        "{from_env: KEY}",
        *placing_kernels(folder),
        env=SECRETS | github | {"PIN": "q7"},
    )
    printed = done.stdout + done.stderr
    assert done.returncode == 1, printed
    results = stored_results(folder / "reports")

    def executed(name):
        return json.loads((folder / "reports" / results[name]["notebook"]).read_text())

    return SimpleNamespace(folder=folder, printed=printed, results=results, executed=executed)


def test_no_file_or_stream_holds_a_secret(run):
    ours = [run.folder / name for name in ("reports", ".nbharness", "github")]
    assert leaks(*ours, printed=run.printed) == set()


def test_the_notebooks_got_their_secrets_and_wrote_them(run):
    failed = {name for name, result in run.results.items() if result["status"] != "passed"}
    assert failed == {"raised", "parameters", "highlighted", "died", "installed"}
    assert "ZeroDivisionError" in run.results["parameters"]["reason"]
    for name in run.results.keys() - {"files", "undeclared" if ON_THE_NODE else ""}:  # a pod inherits nothing
        assert "***" in json.dumps(run.executed(name)), name
    assert ON_THE_NODE or "TOKEN=***" in run.printed


def test_kept_files_and_teardown_output_are_masked(run):
    [settings] = run.folder.glob("reports/**/out/settings.json")
    assert json.loads(settings.read_text())[:2] == ["***", "***"]
    assert any("state.pickle" in warning for warning in run.results["files"]["warnings"])
    if ON_THE_NODE:  # teardown runs on the host, which lacks the pod's folder
        return
    assert settings.with_name("late").read_text().strip() == "***"
    assert any("exit 1\n***" in log.read_text() for log in run.folder.glob("reports/**/log.txt"))


def test_a_secret_too_short_to_mask_is_a_warning(run):
    assert "PIN is too short to be masked" in run.printed


def test_a_secret_that_is_a_common_word_leaves_the_report_whole(tmp_path):
    words = {"A": "data", "B": "output", "C": "code", "D": "text", "E": "failed", "F": "number", "G": "AAAA"}
    image = base64.b64encode(bytes(30)).decode()
    shown = f"display({{'image/png': {image!r}}}, raw=True); print('my code'); 1/0"
    write_notebook(tmp_path / "a.ipynb", shown)
    write_registry(tmp_path, {"notebooks": [{"path": "a.ipynb", "secrets": list(words)}]})
    assert nbharness(tmp_path, "run", *placing_kernels(tmp_path), env=words).returncode == 1
    result = stored_results(tmp_path / "reports")["a"]
    executed = nbformat.read(tmp_path / "reports" / result["notebook"], 4)
    nbformat.validate(executed)
    outputs = executed.cells[0].outputs
    assert (outputs[0].data["image/png"], outputs[1].text) == (image, "my ***\n")
    assert "my ***" in (tmp_path / "reports" / result["page"]).read_text()


def test_what_a_killed_harness_leaves_holds_no_secret(tmp_path):
    project, temporary = tmp_path / "project", tmp_path / "tmp"
    temporary.mkdir()
    hang = """
        import pathlib, time
        pathlib.Path(os.environ["NBHARNESS_OUTPUT_DIR"], "raw").write_text(token)
        print(values, "marker", token[:16], end="", flush=True)
        time.sleep(120)
    """
    write_notebook(project / "a.ipynb", code("token = None", "parameters"), READ, hang)
    entry = {"path": "a.ipynb", "secrets": list(SECRETS), "parameters": {"token": {"from_env": "TOKEN"}}}
    write_registry(project, {"notebooks": [entry]})
    env = plain_environment(**SECRETS, TMPDIR=str(temporary))
    command = [*NBHARNESS, "run", "-v", *placing_kernels(project)]
    with (project / "terminal").open("w") as terminal:
        harness = subprocess.Popen(command, cwd=project, env=env, stdout=terminal, stderr=terminal)
    try:
        wait_until(lambda: any("marker" in log.read_text() for log in project.glob("reports/**/log.txt")))
    finally:
        harness.kill()
        harness.wait()
    wait_until(lambda: not list(temporary.iterdir()), 15)
    assert leaks(project) == set()
    nbharness(project, "report", "reports")
    assert (project / "reports/index.html").exists()
    assert leaks(project) == set()


UNDECLARED = {
    name: made_up(40, LETTERS, name)
    for name in ("HF_TOKEN", "IN_URL", "ENTRY", "RAW", "PARAMETER", "MATRIX", "FETCHED", "KERNELSPEC", "LOAD")
}
ORDINARY = {"TOKENIZERS_PARALLELISM": "false", "SSH_AUTH_SOCK": "/tmp/agent.1", "DEMO_KEY": made_up(30)}
UNDECLARED_ENV = ORDINARY | {
    "HF_TOKEN": UNDECLARED["HF_TOKEN"],
    "WAREHOUSE": f"postgresql://app:{UNDECLARED['IN_URL']}@db/shop",
    "POSTGRES_PASSWORD": "postgres",
}
UNDECLARED_NOTEBOOKS = {
    "prints": [
        code("token = api_key = secret = None", "parameters"),
        "!env",
        "%env",
        """
        import os, sys
        hf = os.environ["HF_TOKEN"]
        print(token, api_key, secret, os.environ["SERVICE_PASSWORD"], os.environ["SPEC_TOKEN"])
        print(hf[:15], hf[11:29], "uses postgres")
        for character in hf[5:30] + " gh" + "p_" + open("fetched").read():
            print(character, end="", flush=True)
        """,
        """
        print("out", hf[:2], end="", flush=True); print("err", file=sys.stderr, flush=True)
        print("then g", end=""); display("shown")
        """,
        "raise ValueError(f'{token} {hf[20:]}')",
    ],
    "writes": [
        """
        import gzip, os, pathlib
        folder, token = pathlib.Path(os.environ["NBHARNESS_OUTPUT_DIR"]), "gh" + "p_" + open("fetched").read()
        (folder / "session.txt").write_text(token)
        (folder / "session.gz").write_bytes(gzip.compress(token.encode()))
        pathlib.Path("sound.wav").write_bytes(b"RIFF\\0" + token.encode())
        display({"text/html": "<audio src='sound.wav'></audio>"}, raw=True)
        """
    ],
    "loads": [
        "import os; os.environ.update(OWN_TOKEN=open('loaded').read(), OTHER_TOKEN='put-your-token-here')",
        "print(os.environ['OWN_TOKEN'], os.environ['OTHER_TOKEN'])",
        "!cp loaded $NBHARNESS_OUTPUT_DIR",
    ],
    "reads": [
        """
        import gzip, os, pathlib
        folder = pathlib.Path(os.environ["NBHARNESS_INPUT_DIR"], "writes")
        token = "gh" + "p_" + open("fetched").read()
        assert (folder / "session.txt").read_text() == token == gzip.open(folder / "session.gz", "rt").read()
        """
    ],
}


def parts_in(*folders, printed=""):
    """The names of the values of which 12 characters in a row are somewhere, each with the place."""
    places = {
        str(path): path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()
    }
    for path in [path for path in places if path.endswith(".zip")]:
        with zipfile.ZipFile(path) as archive:
            places[path] = b"".join(map(archive.read, archive.namelist()))
    return {
        (name, place)
        for place, content in (places | {"the terminal": printed.encode()}).items()
        for name, value in UNDECLARED.items()
        if any(
            value[start : start + 12].encode() in place.encode() + content for start in range(len(value) - 11)
        )
    }


@pytest.fixture(scope="module")
def undeclared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undeclared")
    for name, cells in UNDECLARED_NOTEBOOKS.items():
        write_notebook(folder / f"{name}.ipynb", *cells)
    (folder / "fetched").write_text(UNDECLARED["FETCHED"])
    (folder / "loaded").write_text(UNDECLARED["LOAD"])
    (folder / "kernels/own").mkdir(parents=True)
    argv = [NBHARNESS[0], "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {
        "argv": argv,
        "display_name": "own",
        "language": "python",
        "env": {"SPEC_TOKEN": UNDECLARED["KERNELSPEC"]},
    }
    (folder / "kernels/own/kernel.json").write_text(json.dumps(spec))
    prints = {
        "path": "prints.ipynb",
        "kernel": "own",
        "env": {"SERVICE_PASSWORD": UNDECLARED["ENTRY"]},
        "parameters": {"api_key": UNDECLARED["PARAMETER"]},
        "matrix": {"secret": [UNDECLARED["MATRIX"]]},
    }
    entries = [prints, "writes.ipynb", {"path": "reads.ipynb", "depends_on": ["writes"]}]
    entries.append({"path": "loads.ipynb", "teardown": ["cat loaded"]})
    write_registry(folder, {"not_secrets": ["DEMO_KEY"], "notebooks": entries})
    env = UNDECLARED_ENV | {"JUPYTER_PATH": str(folder)}
    placing = placing_kernels(folder, env)

    def command(*words):
        flags = placing if words[0] == "run" else []
        done = nbharness(folder, *words, *flags, "-r", "token", UNDECLARED["RAW"], env=env)
        return done.stdout + done.stderr

    printed = command("run", "-v", "-j", "1", "--cache", "--show-locals", "--export", "exported")
    results = stored_results(folder / "reports")
    failed = results["prints[secret=secret-1]"]
    cells = nbformat.read(folder / "reports" / failed["notebook"], 4).cells
    return SimpleNamespace(
        folder=folder, command=command, printed=printed, results=results, failed=failed, cells=cells
    )


def test_secrets_that_nobody_declared_are_nowhere(undeclared):
    ours = [undeclared.folder / name for name in ("reports", ".nbharness", "exported")]
    assert parts_in(*ours, printed=undeclared.printed) == set()
    assert undeclared.failed["reason"].endswith("ValueError: *** ***")
    assert "-r token '***'" in undeclared.failed["rerun"]
    page = (undeclared.folder / "reports" / undeclared.results["writes"]["page"]).read_text()
    assert f"sound.wav is not shown: it {'was not found' if ON_THE_NODE else 'holds a secret'}" in page


def test_a_secret_that_the_notebook_loads_is_masked_and_a_placeholder_in_its_code_is_not(undeclared):
    log = (undeclared.folder / "reports" / undeclared.results["loads"]["attempts"][0]["log"]).read_text()
    assert "OWN_TOKEN is taken for a secret" in log and "*** put-your-token-here" in log
    assert log.endswith("cat loaded\n***")


def test_the_run_says_what_it_took_for_secrets(undeclared):
    [note] = [line for line in undeclared.printed.splitlines() if "Taken for secrets" in line]
    names = set(note.replace(",", " ").replace(".", " ").split())
    assert names >= {
        "NOTE",
        "HF_TOKEN",
        "WAREHOUSE",
        "POSTGRES_PASSWORD",
        "SERVICE_PASSWORD",
        "api_key",
        "token",
    }
    assert not names & set(ORDINARY)


def test_ordinary_output_stays_whole_and_in_order(undeclared):
    for text in (*map("=".join, ORDINARY.items()), "postgresql://app:***@db/shop", "POSTGRES_PASSWORD=***"):
        assert text in undeclared.cells[2].outputs[0].text or text in undeclared.printed
    assert "*** *** uses postgres\n*** ***" in undeclared.cells[4].outputs[0].text
    texts = [output.get("text") for output in undeclared.cells[5].outputs]
    assert texts == [f"out {UNDECLARED['HF_TOKEN'][:2]}", "err\n", "then g", None]


def test_a_dependant_gets_its_files_unmasked_also_under_the_cache(undeclared):
    assert undeclared.results["reads"]["status"] == "passed"
    undeclared.command("run", "-j", "1", "--cache", "-o", "again", "reads", "prints")
    again = stored_results(undeclared.folder / "again")
    assert (again["reads"]["status"], again["writes"]["cached"]) == ("passed", False)


@pytest.mark.parametrize(
    "words",
    [
        ["list", "--json"],
        ["run", "--dry-run"],
        ["list", "-p", "secret", UNDECLARED["HF_TOKEN"]],
        ["list", "--tag", UNDECLARED["HF_TOKEN"]],
        ["check", "-p", "api_key", f"[{UNDECLARED['PARAMETER']}: {{"],
    ],
)
def test_no_other_command_prints_a_secret(undeclared, words):
    printed = undeclared.command(*words)
    assert "***" in printed or "secret=secret-" in printed or "api_key" in printed
    assert parts_in(printed=printed) == set()


def test_an_error_of_the_function_holds_no_secret(undeclared, monkeypatch):
    monkeypatch.chdir(undeclared.folder)
    with pytest.raises(nbharness_api.UsageError, match=r"\*\*\*"):
        nbharness_api.run(UNDECLARED["RAW"], parameter={"token": UNDECLARED["RAW"]})


@on_host_only("--cache never skips a notebook in a pod")
def test_the_cache_outlives_a_new_token_but_not_a_value_that_becomes_a_secret(tmp_path):
    write_notebook(tmp_path / "a.ipynb", "!printenv VALUE JOB_TOKEN")
    write_registry(tmp_path, {"notebooks": ["a.ipynb"]})
    value = UNDECLARED["RAW"]

    def is_cached(token):
        nbharness(tmp_path, "run", "--cache", env={"VALUE": value, "JOB_TOKEN": token})
        return stored_results(tmp_path / "reports")["a"]["cached"]

    assert [is_cached(token) for token in (made_up(20), made_up(21), value)] == [False, True, False]
    assert parts_in(tmp_path) == set()


def test_a_token_in_the_source_neither_fails_a_comparison_nor_is_rewritten_in_place(tmp_path):
    source = f"print('gh' + 'p_' + '{UNDECLARED['FETCHED']}', 'db://me:tiger-lily@host')"
    path = tmp_path / "a.ipynb"
    write_notebook(path, source)
    document = nbformat.read(path, 4)
    saved = f"ghp_{UNDECLARED['FETCHED']} db://me:tiger-lily@host\n"
    document.cells[0].outputs = [nbformat.v4.new_output("stream", text=saved)]
    nbformat.write(document, path)
    write_registry(tmp_path, {"notebooks": [{"path": "a.ipynb", "compare_outputs": True}]})
    done = nbharness(tmp_path, "run", "--export", ".", *placing_kernels(tmp_path))
    assert done.returncode == 0, done.stdout
    [cell] = nbformat.read(path, 4).cells
    assert (cell.source, cell.outputs[0].text) == (source, "*** db://me:***@host\n")
    assert parts_in(tmp_path / "reports") == set()
