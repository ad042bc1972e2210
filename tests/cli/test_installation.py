def test_demo(cli):
    out = cli.ok("demo")
    assert "certified optimal" in out and "bmi" in out


def test_solvers_says_how_to_install_a_missing_one(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    lines = {line.split()[0]: line for line in cli.ok("solvers").splitlines()}
    assert lines["highs"].endswith("installed") and "apt install coinor-cbc" in lines["cbc"]
