from tests.test_docs import ROOT, run_and_check_claims


def test_the_page_s_examples_print_what_they_claim(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run_and_check_claims(ROOT / "docs/pytorch.md", capsys)
