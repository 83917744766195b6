import benchmark_predict
from inference_helpers import save_trained


def test_the_rows_run_and_compare_labels(tmp_path, capsys):
    sizes = "--frame 48 64 --large 80 --files 2 --monai-windows 64 --rounds 1 --seconds 0"
    weights = str(save_trained(tmp_path / "model.pth"))
    benchmark_predict.main([weights, "--rows", "large", "score", "folder", *sizes.split()])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    agreements = [float(row[-1].rstrip("% |")) for row in rows if row[-1].endswith("% |")]
    assert len(agreements) >= 4 and min(agreements) > 90
    assert any(row[0] == "| unet, from labels" for row in rows)
