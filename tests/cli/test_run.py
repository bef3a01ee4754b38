from tymbal.cli.run import build_snakemake_arguments, study_folder


def test_build_snakemake_arguments_prefers_local_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profiles/full").mkdir(parents=True)
    assert build_snakemake_arguments(["--profile=profiles/smoke", "--profile", "profiles/full"])[2:] == [
        *("--profile", str(study_folder() / "profiles/smoke")),
        *("--profile", "profiles/full"),
    ]


def test_run_passes_arguments_through(tymbal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("seed: 1")
    calls = []
    arguments = ["-c2", "--configfile", "mine.yaml", "--", "trigger_roc"]
    monkeypatch.setattr("os.execv", lambda _, command: calls.append(command))
    assert tymbal("run", *arguments).status == 0
    assert calls[0][-len(arguments) :] == arguments
    assert "Snakemake's" in tymbal("run", "--help").out
