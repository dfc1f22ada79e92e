import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from skecog.__main__ import main

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.rst").read_text(encoding="utf-8")


def test_the_readmes_code_runs_as_pasted():
    (code,) = re.findall(r"code-block:: python\n((?:\n|    .*\n)+)", README)
    names = {}
    exec(textwrap.dedent(code), names)
    assert names["r"].mean() > 0.3


def test_the_readmes_links_lead_to_files():
    paths = re.findall(r"(?:<|image:: )(doc/[^>\s]+)", README)
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_demo_prints_scores_and_writes_its_report(tmp_path, capsys):
    main(["demo", "--images", "60", "--output", str(tmp_path / "demo.html")])
    printed, page = capsys.readouterr().out, (tmp_path / "demo.html").read_text(encoding="utf-8")
    for words in ("mean image", "ridge to pixels", "chance", "SetDecoder", "simulated"):
        assert words in printed
        assert words in page
    accuracies = re.search(r"^SetDecoder +(\S+) +(\S+)", printed, re.MULTILINE).groups()
    assert min(map(float, accuracies)) > 0.4
    assert page.count("data:image/png") > 10


def test_the_demo_names_weights_that_cannot_be_had(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "SKECOG_WEIGHTS": ""}
    command = [sys.executable, "-m", "skecog", "demo", "--images", "60"]
    result = subprocess.run(
        command, env=os.environ | offline, cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert re.search("vgg16.*SKECOG_WEIGHTS", result.stderr, re.DOTALL)
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("bad", [["--images", "5"], ["--output", "no/such/folder/report.html"]])
def test_the_demo_refuses_bad_options_at_once(bad, capsys):
    with pytest.raises(SystemExit):
        main(["demo", *bad])
    assert " ".join(bad) in capsys.readouterr().err
