import benchmark_data


def test_the_benchmark_prints_a_row_for_each_count_and_cleans_up(tmp_path, capsys):
    benchmark_data.main(["--pairs", "5", "10", "--size", "16", "24", "--folder", str(tmp_path)])
    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    rows = [line.split(" | ")[:2] for line in table[2:]]
    assert rows == [["| 5", "24x16"], ["| 10", "24x16"]]
    assert not list(tmp_path.iterdir())
