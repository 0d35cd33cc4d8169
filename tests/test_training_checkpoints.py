"""Which of a run's checkpoints is marked best."""

import shutil
from unittest.mock import patch

from avconflict.harness.model.variants import TrainingRecord, write_record
from avconflict.training import kept
from avconflict.training.validation import merit


def test_the_best_checkpoint_goes_by_balanced_accuracy_and_then_by_loss():
    always_no = {"accuracy": 0.9, "balanced_accuracy": 0.5, "loss": 0.1}
    skilled, surer = ({"accuracy": 0.8, "balanced_accuracy": 0.8, "loss": loss} for loss in (0.4, 0.3))
    assert sorted([surer, always_no, skilled], key=merit) == [always_no, skilled, surer]


def keeper(out):
    return kept.Keeper(out, lambda record, folder: write_record(folder, record))


def record(**validation):
    blank = {"stage": "lora", "base": "mini", "started_from": "", "fusion": None, "data": {}, "settings": {}}
    return TrainingRecord(**blank, trained_on=[], validation=validation)


def test_the_link_follows_the_best_through_a_resume_and_a_deletion(tmp_path):
    def best_after(run, step, loss):
        run.keep(step, record(loss=loss))
        return (tmp_path / "best").resolve().name.removeprefix("checkpoint-")

    first, resumed = keeper(tmp_path), keeper(tmp_path)
    assert [best_after(first, *own) for own in [(1, 0.5), (2, 0.3), (3, 0.4), (4, 0.3)]] == ["1", "2", "2", "2"]
    assert [best_after(resumed, *own) for own in [(4, 0.3), (5, 0.6)]] == ["2", "2"]
    shutil.rmtree(tmp_path / "checkpoint-2")
    assert [best_after(resumed, *own) for own in [(6, 0.7), (7, 0.1)]] == ["4", "7"]


def test_a_save_does_not_read_the_earlier_checkpoints(tmp_path):
    scored, unscored = keeper(tmp_path / "scored"), keeper(tmp_path / "unscored")
    with patch.object(kept, "read_record", wraps=kept.read_record) as read:
        for step in range(1, 21):
            scored.keep(step, record(loss=1 / step))
            unscored.keep(step, record())
    assert read.call_count == 1 and not (tmp_path / "unscored" / "best").is_symlink()
