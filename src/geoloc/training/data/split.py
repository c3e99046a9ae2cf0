"""A weighted mixture of sources, split by site into training and validation."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from pydantic import Field, PositiveInt

from geoloc.errors import GeolocError
from geoloc.training.data.site import Site
from geoloc.validation import ConfigModel, Text

MIN_SURPLUS_TEST_SITES = 16
"""Fewer surplus validation sites would give too wide a confidence interval to replace the validation sites."""


@dataclass(frozen=True)
class SiteSource:
    weight: float
    """In proportion to the fraction of the training samples that it supplies."""
    sites: list[Site]


@dataclass(frozen=True)
class WeightedSites:
    """Sites, the name of each one's source, and the weight of each source."""

    sites: list[Site]
    source_names: list[str]
    source_weights: Mapping[str, float]

    def draw_index(self, rng: np.random.Generator) -> int:
        """Return the index of a random site: a source by its weight, and then any of its sites."""
        site_counts = Counter(self.source_names)
        weights = np.array([self.source_weights[name] / site_counts[name] for name in self.source_names])
        return int(rng.choice(len(weights), p=weights / weights.sum()))


class Split(ConfigModel):
    """The keys under `split`."""

    validation: list[Text]
    """Glob patterns of the validation sites' names. With none, `validation_share` of each source is held out."""
    validation_share: float = Field(ge=0, le=1)
    max_validation_sites: PositiveInt
    test: list[Text] = Field(default_factory=list)
    """Glob patterns of the sites on which the trained encoder is measured. They never train or validate."""
    exclude: list[Text]
    """Glob patterns of further sites that are never trained on."""

    def __call__(self, sources: Mapping[str, SiteSource]) -> tuple[WeightedSites, WeightedSites]:
        """Return the training sites and the validation sites."""
        self._check_patterns([site for source in sources.values() for site in source.sites])
        training, source_names, validation = [], [], []
        for name, source in sources.items():
            held_out = self._select_validation_sites(source.sites)
            held_out_names = {site.name for site in held_out}
            kept = [
                site
                for site in source.sites
                if not (site.name in held_out_names or _matches_pattern(site, self.exclude + self.test))
            ]
            training += kept
            source_names += [name] * len(kept)
            validation += held_out
        if not training or not validation:
            raise GeolocError(
                f"the data gives {len(training)} training and {len(validation)} validation sites, and both are needed; "
                "name more imagery, or change split.validation"
            )
        validation = sorted(validation, key=_hash_name)[: self.max_validation_sites]
        return (
            WeightedSites(training, source_names, {name: source.weight for name, source in sources.items()}),
            WeightedSites(validation, ["validation"] * len(validation), {"validation": 1}),
        )

    def select_test_sites(self, sources: Mapping[str, SiteSource], validation: WeightedSites) -> list[Site]:
        """Return the sites that `test` names or, without it, the held-out sites beyond those in `validation`."""
        if self.test:
            sites = [site for source in sources.values() for site in source.sites if _matches_pattern(site, self.test)]
        else:
            names = {site.name for site in validation.sites}
            held_out = (site for source in sources.values() for site in self._select_validation_sites(source.sites))
            sites = [site for site in held_out if site.name not in names]
            sites = sites if len(sites) >= MIN_SURPLUS_TEST_SITES else []
        return sorted(sites, key=_hash_name)[: self.max_validation_sites]

    def _check_patterns(self, sites: list[Site]) -> None:
        """Raise if a pattern matches none of `sites`, as the sites that it was to hold out would be trained on."""
        for key, patterns in (("validation", self.validation), ("test", self.test), ("exclude", self.exclude)):
            for pattern in patterns:
                if sites and not any(_matches_pattern(site, [pattern]) for site in sites):
                    raise GeolocError(f"split.{key} has {pattern}, which names no site; one is called {sites[0].name}")

    def _select_validation_sites(self, sites: list[Site]) -> list[Site]:
        sites = [site for site in sites if not _matches_pattern(site, self.test)]
        if self.validation:
            return [site for site in sites if _matches_pattern(site, self.validation)]
        return sorted(sites, key=_hash_name)[: max(1, round(self.validation_share * len(sites)))]


def _matches_pattern(site: Site, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(site.name, pattern) for pattern in patterns)


def _hash_name(site: Site) -> int:
    """Return a pseudo-random sort key that does not depend on the seed."""
    return zlib.crc32(site.name.encode())
