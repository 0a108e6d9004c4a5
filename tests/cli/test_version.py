import re

import pytest

from dmcep.cli.main import main


def test_version_prints_the_release_and_succeeds(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert stop.value.code == 0
    assert re.fullmatch(r"dmcep \d+\.\d+\.\d+\S*\n", capsys.readouterr().out)
