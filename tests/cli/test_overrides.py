"""An override of evaluate.py or train.py that is invalid, or has no effect, is an error."""

import pytest
from hydra import compose, initialize_config_dir
from hydra.errors import ConfigCompositionException, MissingConfigException

from geoloc.cli import evaluate, train
from geoloc.cli.hydra_app import CONFIG_DIRECTORY
from geoloc.cli.overrides import check_overrides
from geoloc.errors import GeolocError
from geoloc.training.settings import TrainSettings
from geoloc.validation import validate_config


def check_command(command):
    name, *overrides = command.split()
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        check_overrides(
            name, overrides, {"train": train.find_unused_keys, "evaluate": evaluate.find_unused_settings}[name]
        )
        if name == "train":
            validate_config(compose(name, overrides), TrainSettings)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate benchmark=vigor", "benchmark/vigor"),
        ("train data=folder", "add data.root="),
        ("evaluate +frame=3", "did you mean frames"),
        ("evaluate ~seed", "cannot be removed"),
        ("evaluate risk_map=no", "true or false"),
        ("evaluate flight=may season=winter", "season has no effect on a real flight"),
        ("evaluate methods=[sift] encoder=new.safetensors", "encoder has no effect"),
        ("evaluate benchmark=university1652 root=data frames=3", "frames has no effect"),
        ("train experiment=loftr_seasonal loss=infonce", "loss has no effect"),
        ("train +data.sources.generated.wieght=2", "did you mean data.sources.generated.weight"),
        ("train experiment=recipe_cpu data.root=d loader.batch_size=4", "loader.batch_size has no effect"),
        ("train task.learning_rate=fast", "give a number"),
        ("train loader.batch_size=0.5", "valid integer"),
        ("train loss=infonce loss.memory_batches=-1", "loss.memory_batches is -1"),
        ("train data=folder data.root=sites data.resolution_m=60cm", "data.resolution_m is 60cm"),
    ],
)
def test_invalid_override_is_rejected(command, message):
    with pytest.raises((GeolocError, MissingConfigException, ConfigCompositionException), match=message):
        check_command(command)


@pytest.mark.parametrize(
    "command",
    [
        "evaluate flight=[may,june] season=same encoder=[shipped,new.safetensors] matcher_weights={loftr:w.pt}",
        "train data=aerial data.root=d ~data.sources.iowa +trainer.max_time=00:01:00:00 trainer.devices=auto",
        "train data=plugin data.function=mine:sites +data.arguments.root=d augment.appearance.snow=null",
        "train experiment=recipe_cpu data.root=d data.manifest=null recipe.encoder.trainer.max_epochs=2",
        "train experiment=recipe_gpu data=maps data.dates=[a.tif] model=mobilenet",
        "train data=flight data.root=may",
        "train data=maps data.dates=[a.tif] data.resolution_m=null",
    ],
)
def test_valid_overrides_are_accepted(command):
    assert check_command(command) is None
