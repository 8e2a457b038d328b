import json

import pytest
from support import cli

FIGURES = ("accumulator bits", "alignment bits", "accumulator rounding", "block size")


def probed(backend, folder):
    done = cli("probe", "--backend", backend, "--json", folder / "probe.json")
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads((folder / "probe.json").read_text())["findings"]
    return done.stdout, {(finding["topic"], finding["subject"]): finding for finding in findings}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return probed("cuda", tmp_path_factory.mktemp("real"))


def test_the_precision_modes_do_what_they_say(cuda, real, capsys):
    table, findings = real
    with capsys.disabled():
        print("\n" + table)
    for op in ("matmul", "conv2d"):
        assert findings["operand bits", f"{op}, precision ieee"]["value"] == 23
        assert findings["operand bits", f"{op}, precision tf32"]["value"] == (
            10 if "tf32" in cuda.info.features else 23
        )


def test_the_card_has_the_figures_of_its_simulation(real, simulation, tmp_path):
    simulated = probed(simulation, tmp_path)[1]
    keys = [key for key, finding in simulated.items() if key[0] in FIGURES and finding["value"] is not None]
    # Where the library splits the sum, the probe cannot tell; the comparison of bits does without it.
    determined = [key for key in keys if real[1][key]["value"] is not None]
    assert len(determined) > len(keys) / 2
    assert {key: real[1][key]["text"] for key in determined} == {key: simulated[key]["text"] for key in determined}
