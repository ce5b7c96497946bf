import math

import pytest
import torch

from monai_surg.data import select_data
from monai_surg.engines import LogitAdjustment, Recipe, train
from tests.engines.tiny import terminate_after, tiny, weights

BUNDLE = "surgical_anatomy"


@pytest.mark.parametrize(("passes", "growth"), [(0, 0), (15, 0), (15 * math.e, 1), (10_000, 2)])
def test_offsets_grow_with_the_passes_and_the_rarity_up_to_a_limit(passes, growth):
    adjustment = LogitAdjustment(shares=[0.05, 0.6, 0.1, 0.01, 0.001, 0], steps_per_pass=100, strength=0.5)
    expected = [0.5 * growth * math.log(10) * tenfolds for tenfolds in (0, 0, 0, 1, 2, 2)]
    assert adjustment.offsets(round(100 * passes)) == pytest.approx(expected, abs=0.002)


def test_only_a_thin_class_on_windows_is_adjusted(dataset):
    broad, thin = (select_data(dataset, classes=classes) for classes in ("liver", "liver,cystic_artery"))
    cpu = torch.device("cpu")
    recipes = Recipe(thin, cpu), Recipe(broad, cpu), Recipe(thin, cpu, real_time=True), Recipe(thin, cpu, window=1)
    assert [recipe.logit_adjustment for recipe in recipes] == [0.7, 0, 0, 0]
    assert recipes[0].steps_per_pass == len(thin.labelled)  # four windows a step, each a quarter of a frame


def test_the_model_gets_its_offsets_once_and_init_takes_them_off(dataset, tmp_path):
    def job(name, **settings):
        long_run = {"run#0#adjustment#steps_per_pass": 0.01, "run#0#adjustment#shares": [0.7, 0.29, 0.01]}
        return tiny(BUNDLE, dataset, tmp_path / name, classes="liver,cystic_artery", **long_run, **settings)

    def bias(name):
        return weights(tmp_path / name)["head.bias"]

    train(**job("plain", logit_adjustment=0))
    with pytest.raises(KeyboardInterrupt):
        train(**job("raised", logit_adjustment=0.5), on_progress=terminate_after(3))
    run = train(**job("raised", logit_adjustment=0.5, resume=True))
    assert run.training["logit_offsets"] == [0, 0, 2.303]
    torch.testing.assert_close(bias("raised") - bias("plain"), torch.tensor([0, 0, 2.303]))
    train(**job("next", logit_adjustment=0, init=run.folder, learning_rate=1e-20, max_steps=1))
    torch.testing.assert_close(bias("next"), bias("plain"))
