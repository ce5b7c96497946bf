from dataclasses import replace

import pytest
import torch

from monai_surg.data import select_data
from monai_surg.engines import Recipe
from monai_surg.errors import UserError
from monai_surg.networks import EncoderDecoder
from tests.toy_models import random_run

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(scope="module")
def liver(dataset):
    return select_data(dataset, classes="liver")


def test_a_thin_class_or_a_gpu_gets_a_finer_input(liver, dataset):
    artery = select_data(dataset, classes="liver,cystic_artery")
    recipes = [Recipe(data, device) for device in (CPU, GPU) for data in (liver, artery)]
    assert [recipe.size[0] for recipe in recipes] == [168, 238, 336, 448]
    assert [recipe.window_size[0] for recipe in recipes] == [112, 112, 224, 294]
    assert all(recipe.size[1] % 14 == 0 and recipe.size[1] > recipe.size[0] for recipe in recipes)
    assert [(recipe.batch_size, recipe.frozen) for recipe in recipes[1:3]] == [(4, 0.5), (16, 0)]


def test_with_no_budget_one_is_chosen_and_announced(liver, capsys):
    assert Recipe(liver, CPU, max_steps=500).max_minutes is None
    assert not capsys.readouterr().err
    assert Recipe(liver, CPU).max_minutes == 10
    assert "will take 10 minutes" in capsys.readouterr().err


def test_choices_can_be_overridden_and_random_weights_are_never_frozen(liver):
    recipe = Recipe(liver, CPU, encoder="resnet18", height=100, batch_size=2)
    assert (recipe.size[0], recipe.batch_size, recipe.weights) == (96, 2, "timm/resnet18.a1_in1k")
    assert Recipe(liver, CPU, weights="none").frozen == 0


def test_fewer_labels_bring_unlabelled_frames_in_sooner(liver):
    few = replace(liver, labelled=liver.labelled[:4])
    assert [Recipe(data, CPU, passes=15, window=1, batch_size=4).first_unlabelled_step for data in (liver, few)] == [
        60,
        15,
    ]


def test_an_encoder_of_one_size_learns_from_whole_frames(dataset):
    artery, encoder = select_data(dataset, classes="cystic_artery"), "beit_base_patch16_224"
    assert Recipe(artery, CPU, encoder=encoder).window_size is None
    with pytest.raises(UserError, match="Set window to 1"):
        Recipe(artery, CPU, encoder=encoder, window=0.5)


def test_fine_tuning_keeps_the_earlier_size_and_views(liver, tmp_path):
    arguments = {"encoder": "test_vit", "size": (96, 144)}
    run = random_run(tmp_path / "one_view", EncoderDecoder, (96, 144), **arguments)
    assert (Recipe(liver, CPU, init=run).size, Recipe(liver, CPU, init=run).second_size) == ([96, 144], None)
    two = random_run(tmp_path / "two_views", EncoderDecoder, (96, 144), **arguments, second_view=(128, 176), depth=4)
    assert (Recipe(liver, CPU, init=two).second_size, Recipe(liver, CPU, init=two).depth) == ([128, 176], 4)
    with pytest.raises(UserError, match="keeps its height"):
        Recipe(liver, CPU, init=run, height=48)


@pytest.mark.parametrize("device", [CPU, GPU])
def test_a_real_time_network_is_the_same_wherever_it_is_trained(liver, dataset, device):
    broad = Recipe(liver, device, real_time=True)
    assert ("dinov2" in broad.encoder, broad.depth, broad.size[0], broad.second_size) == (True, 6, 126, None)
    thin = Recipe(select_data(dataset, classes="cystic_artery"), device, real_time=True)
    assert ("mobilenet" in thin.encoder, thin.depth, thin.size[0], thin.window_size) == (True, None, 224, None)
    assert Recipe(liver, device, real_time=True, encoder="resnet18").depth is None


def test_only_a_shallow_transformer_learns_quickly(liver):
    shallow = [Recipe(liver, CPU, real_time=True), Recipe(liver, CPU, depth=4)]
    whole = [Recipe(liver, CPU), Recipe(liver, CPU, real_time=True, depth=12)]
    assert min(recipe.encoder_rate for recipe in shallow) > max(recipe.encoder_rate for recipe in whole)


def test_only_windows_of_a_thin_class_end_on_whole_frames(liver, dataset):
    artery = select_data(dataset, classes="cystic_artery")
    assert Recipe(artery, CPU).whole_frames == 0.08
    others = [Recipe(liver, CPU), Recipe(artery, CPU, window=1), Recipe(artery, CPU, whole_frames=0)]
    others.append(Recipe(artery, CPU, real_time=True, depth=6))
    assert [recipe.whole_frames for recipe in others] == [0, 0, 0, 0]
    assert Recipe(artery, CPU, rarity=0).whole_frame_weights == [1, 1]
