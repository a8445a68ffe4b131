def test_a_table_names_the_users_lines(output):
    lines = output("profile", "model.py:loss", "--grad", "--shape", "x=40,6").splitlines()
    assert lines[0].split()[:3] == ["kernel", "runs", "ms"]
    assert any("model.py:" in line and "dense" in line for line in lines)
    assert "GFLOP/s" in lines[-1]


def test_what_is_missing_or_out_of_range_is_named(error):
    assert "--dim batch=?" in error("profile", "model.py:step")
    assert "--range" in error("profile", "model.py:step", "--shape", "x=4,6", "--range", "t=7,9")
