"""`experiment=judge`: mine examples with the search, and train the coarse stage on them."""

from functools import partial
from pathlib import Path

from hydra.utils import instantiate
from omegaconf import DictConfig
from torch.utils.data import DataLoader

from geoloc.matching.loftr_aerial import LoftrAerialMatcher
from geoloc.runtime.weights import PRETRAINED_ENCODER
from geoloc.training.acceptance.job import fit_acceptance_for_weights
from geoloc.training.callbacks import BestWeightsExporter, make_checkpoint_callback
from geoloc.training.factories import make_data_module, make_trainer
from geoloc.training.matcher.coarse_task import Batch, make_example_loader
from geoloc.training.matcher.mining import mine_examples, read_examples, write_examples
from geoloc.training.run_directory import prepare_run_directory, select_settings
from geoloc.training.settings import TrainSettings
from geoloc.training.simulation.trials import CACHE_NAME, TrialCache, TrialRunner
from geoloc.validation import validate_config

OFF_MAP_FRACTION = 0.12
"""It is low, because each on-map frame also yields a hard negative."""


def train_coarse_stage(config: DictConfig, directory: Path) -> None:
    """Train the coarse stage, and write the matcher to `directory` with a refitted acceptance model."""
    checkpoint = prepare_run_directory(config, directory)
    task, data, exporter = instantiate(config.task), make_data_module(config), BestWeightsExporter(directory)
    encoder = validate_config(config, TrainSettings).decision.encoder or PRETRAINED_ENCODER
    aligner = LoftrAerialMatcher(config.task.matcher and Path(config.task.matcher))
    cache_key = repr((select_settings(config), aligner.weights.digest))
    cache = TrialCache(directory / CACHE_NAME, cache_key, write_examples, read_examples)

    def mine_batches(trial_count: int, is_training: bool) -> DataLoader[Batch]:
        sites = data.training_sites if is_training else data.validation_sites
        runner = TrialRunner(sites, data.augmentation, encoder, OFF_MAP_FRACTION, (config.seed, int(is_training)))
        examples = runner.run_trials(trial_count, partial(mine_examples, aligner), cache, "Mining")
        return make_example_loader(examples, config.loader.batch_size, is_training)

    trainer = make_trainer(config, directory, [exporter, make_checkpoint_callback(directory)])
    loaders = mine_batches(config.mining.trials, True), mine_batches(config.mining.validation_trials, False)
    trainer.fit(task, *loaders, ckpt_path=checkpoint, weights_only=True)
    assert exporter.path is not None
    fit_acceptance_for_weights(config, data, exporter.path, exporter.path)
