import pytest
from hydra import compose, initialize_config_dir

from geoloc.cli.hydra_app import CONFIG_DIRECTORY


@pytest.fixture(scope="session")
def compose_config():
    def compose_with_overrides(*overrides):
        with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            return compose("evaluate", list(overrides))

    return compose_with_overrides
