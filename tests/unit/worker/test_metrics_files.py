"""A table of scores is read by its shape, or refused."""

import math

import pytest

from tfjobs_worker.recording import metrics_file

BOTH = {"auc": 0.9, "loss": 0.3}
SPLITS = {"train_auc": 1, "test_auc": 0.9}


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / ("m.jsonl" if text.startswith("{") else "m.csv")
        path.write_text(text.replace(" / ", "\n"))
        return metrics_file.read(path)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("auc / 0.9", {"auc": 0.9}),
        ("model,auc / cnn,0.9", {"auc": 0.9}),
        (",auc / cnn,0.9", {"auc": 0.9}),
        ("name,auc / cnn,0.9", {"auc": 0.9}),
        ("model,score / cnn,0.9", {"score": 0.9}),
        ("split,auc / test,0.9", {"auc": 0.9}),
        (",auc,loss,at,keras / 0,0.9,0.3,2024-01-02 10:30,3.1.0", BOTH),
        ("# auc,loss / 9.0e-01,3.0e-01", BOTH),
        ("auc;loss; / 0,9;0,3; / ;;", BOTH),
        ("auc\tloss\r\n0.9\t0.3\r\n", BOTH),
        ("auc,0.9 / loss,0.3", BOTH),
        ("model,cnn / auc,0.9", {"auc": 0.9}),
        ("auc,n/a / loss,0.3", {"loss": 0.3}),
        ("auc;0,9 / loss;0,3", BOTH),
        ("loss,0 / auc,0.9", {"auc": 0.9, "loss": 0}),
        (",0 / auc,0.9 / loss,0.3", BOTH),
        ("name,value / auc,0.9 / loss,0.3 / optimizer,adam", BOTH),
        ("metric,value,std / auc,0.9,0.01 / loss,0.3,0.02", BOTH),
        ("model,Metric,Score / cnn,auc,0.9 / cnn,loss,0.3", BOTH),
        ("metric,cnn / auc,0.9 / loss,0.3", BOTH),
        ("step,metric,value / 1,auc,0.5 / 1,loss,0.3 / 2,auc,0.9", BOTH),
        ("metric,train,test / auc,1,0.9", SPLITS),
        (",auc / test,0.9 / train,1", SPLITS),
        ("epoch,auc,saved / 0,0.5,a.h5 / 1,0.9,b.h5", {"epoch": 1, "auc": 0.9}),
        ("epoch,auc / 20,0.9 / 10,0.5 / epoch,auc / 0,0.1", {"epoch": 20, "auc": 0.9}),
        ("fold,auc / 0,0.95 / 1,0.91 / 2,0.60", {"auc": 0.82}),
        ("Fold,auc / a,1 / b,0.8 / mean,0.9 / std,0.1", {"auc": 0.9}),
        ("fold,epoch,auc / 0,0,0 / 0,1,1 / 1,0,0 / 1,1,0.8", {"epoch": 1, "auc": 0.9}),
        ("epoch,loss / 0,0.3 / 1,", {"epoch": 1, "loss": math.nan}),
        ("fold,loss / 0,0.3 / 1,NA", {"loss": math.nan}),
        ('{"auc": 0.5, "loss": 0.3} / {"auc": 0.9}', BOTH),
        ('{"fold": 0, "auc": 1} / {"fold": 1, "auc": 0.8} / {"loss": 0.3}', BOTH),
        ('{"metric": "auc", "value": 0.9} / {"metric": "loss", "value": 0.3}', BOTH),
    ],
)
def test_each_shape(read, text, expected):
    assert read(text) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,auc / cnn,0.9 / rnn,0.5", "lines 2 and 3 both give auc"),
        (",auc / 0,0.9 / 1,0.5", "lines 2 and 3 both give auc"),
        ("threshold,f1 / 0.4,0.9 / 0.5,0.5", "both give"),
        ("model,epoch,auc / cnn,7,0.9 / rnn,12,0.5", "both give"),
        ("model,fold,auc / cnn,0,0.9 / rnn,1,0.5", "both give"),
        ("epoch,auc / 0,0.1 / 1,0.9 / 0,0.1 / 1,0.5", "lines 3 and 4"),
        ("epoch,auc / 0,0.1 / 1,0.9 / total,1", "epoch is 'total' on line 4"),
        ("auc,0.9 / auc,0.5", "lines 1 and 2"),
        ("metric,cnn,rnn / auc,0.9,0.5 / loss,0.3,1", "name the scores' column `value`"),
        ("auc,loss / 0.9", "line 2 has 1 cells"),
        ("Results,, / auc,loss,n / 0.9,0.3,1", "line 1 does not name each column"),
        ("0.9,0.3 / 0.8,0.2", "line 1 does not name each column"),
        ("auc,auc / 0.9,0.3", "two columns 'auc'"),
        ('auc,loss / "0,9",0.3', "'0,9' on line 2"),
        ("rmse;auc / 1,234;0,9", "'1,234' on line 2"),
        ("auc,loss / 0.9 ± 0.01,0.3", "not one plain number"),
        ("r2 / (0.5)", "not one plain number"),
        ("fold,auc / ,% / 0,90 / 1,80", "line 2 has no fold"),
        ("auc,loss", "no row of values"),
        ('{"model": "a", "auc": 0.9} / {"model": "b", "auc": 0.5}', "lines 1 and 2"),
    ],
)
def test_a_table_with_no_clear_score_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
