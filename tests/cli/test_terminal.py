import logging

from mpips.cli import terminal


def test_progress_survives_a_restart_that_repeats_the_first_step(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_SECONDS_PER_LINE", 0)
    display = terminal._Display()
    for seconds in (0.5, 0.7):
        progress = {"step": 5, "steps": 9, "samples": 50, "seconds": seconds}
        display.emit(logging.makeLogRecord({"progress": progress}))
    assert capsys.readouterr().err == "step 5/9\n" * 2


def test_long_work_gets_a_line_now_and_then_and_short_work_none(capsys, monkeypatch):
    display = terminal._Display()
    for now, done in ((100, 0), (101, 1000), (106, 3000), (107, 4000), (108, 9000)):
        monkeypatch.setattr(terminal.time, "monotonic", lambda now=now: now)
        display.emit(logging.makeLogRecord({"work": {"what": "Counting", "done": done, "total": 9000}}))
    display.emit(logging.makeLogRecord({"progress": {"step": 5, "steps": 9, "samples": 50, "seconds": 1}}))
    assert capsys.readouterr().err == "Counting  3,000/9,000  0:00:12 left\nstep 5/9\n"
