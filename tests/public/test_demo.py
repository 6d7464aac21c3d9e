import re

from groupmtl import demo
from groupmtl._support.native import INSTRUCTION_SET


def test_the_demo_beats_single_task_learning_and_groups_every_task(capsys):
    demo.main()
    printed = capsys.readouterr().out
    errors = {
        name: float(error) for name, error in re.findall(r"^(\w+).* ([\d.]+)% .* s$", printed, re.MULTILINE)
    }
    assert max(errors["AutoMTL"], errors["HTEMTL"]) < errors["Independent"]
    assert len(set(re.findall(r"\dv\d", printed))) == 45
    assert INSTRUCTION_SET in printed
