import numpy as np
import pytest
from scipy.special import log_softmax
from support import write_recipe

import optbench
from optbench.data.images.digits import digits
from optbench.data.text.prose import prose

CNN = {"type": "cnn", "channels": [4], "hidden": [], "batch_norm": True}
GPT = {"type": "gpt", "layers": 1, "width": 8, "context": 8}


def trained(folder, **changes):
    recipe = write_recipe(folder, train={"eval_examples": 32}, **changes)
    return recipe, optbench.run(recipe, results=folder)


def loss(logits, labels):
    return -np.take_along_axis(log_softmax(logits, -1), labels[..., None], -1).mean()


@pytest.mark.slow
def test_a_language_model_predicts_its_stored_loss(tmp_path):
    recipe, results = trained(tmp_path, data="prose", model=GPT)
    x, y = prose(context=8).val.take(np.arange(32))
    logits = optbench.predict(recipe, optbench.load_params(results, "adamw"), x)
    assert loss(logits, y) == pytest.approx(results.metrics.val_loss.iloc[-1], rel=1e-5)


def test_images_and_statistics_are_treated_as_in_training(tmp_path):
    recipe, results = trained(tmp_path, model=CNN)
    x, y = digits().val.take(np.arange(32))
    params = optbench.load_params(results, "adamw")
    stats = optbench.load_params(results, "adamw", collection="batch_stats")
    logits = optbench.predict(recipe, params, x, batch_stats=stats)
    assert loss(logits, y) == pytest.approx(results.metrics.val_loss.iloc[-1], rel=1e-5)
    for arguments, message in [
        ({"batch_stats": None}, "has batch statistics"),
        ({"inputs": x / 16}, "the inputs are float64"),
        ({"inputs": x[0]}, "the inputs are"),
        ({"params": stats}, "not this model's"),
        ({"workload": "other"}, "no workload `other`"),
    ]:
        with pytest.raises(optbench.InputError, match=message):
            optbench.predict(
                recipe, **{"params": params, "inputs": x, "batch_stats": stats} | arguments
            )
