import logging

from harness import limits
from harness.masking.masker import Masker
from harness.report.debug_log import debug_log
from harness.report.folder import claim_output

log = logging.getLogger("harness.test")


def test_it_is_masked_and_bounded_and_keeps_both_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DEBUG_LOG_BYTES", 4000)
    monkeypatch.setattr(limits, "HELPER_LOG_BYTES", 30)
    (tmp_path / "agent.log").write_text("early\n" * 9 + "token=hunter2-hunter2\nlast hunter2-hunter2\n")
    with debug_log(tmp_path, Masker(["hunter2-hunter2"])) as debug:
        for number in range(1000):
            log.info("line %d of hunter2-hunter2", number)
        debug.attach([tmp_path / "agent.log", tmp_path / "missing.log"])
    text = (tmp_path / "debug.log").read_text()
    assert len(text) < 4100 and "hunter2" not in text
    assert all(part in text for part in ("line 0 of ***", "entries are left out", "line 999 of", "last ***"))


def test_two_runs_in_one_process_keep_their_logs_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    with debug_log(tmp_path / "a", Masker()), debug_log(tmp_path / "b", Masker()):
        log.info("only for b")
    assert ["only for b" in (tmp_path / name / "debug.log").read_text() for name in "ab"] == [False, True]


def test_a_file_of_the_users_by_that_name_stays(tmp_path):
    (tmp_path / "debug.log").write_text("theirs")
    for _ in range(2):
        with claim_output(tmp_path), debug_log(tmp_path, Masker()):
            log.info("ours")
    assert (tmp_path / "debug.log").read_text() == "theirs"
    assert (tmp_path / "nbharness-debug.log").read_text().count("ours") == 1
