"""The search for a grey frame's negative. A thermal camera shows warm ground as either white or black."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geoloc.arrays import Image
from geoloc.search.search import Search, SearchResult
from geoloc.search.views import Query

MAX_GREY_CHROMA, MIN_GREY_FRACTION = 2, 0.95
"""In a grey frame, the channels of this fraction of pixels are within this many levels. The rest may be an overlay."""
SAMPLE_STEP_PX = 16
NEGATIVE_PRIOR_LOG_ODDS = math.log(0.1)
"""Added to the logits of a negative's candidates, so that the second search adds few false fixes."""


def search_both_polarities(
    search: Search, query: Query, run_search: Callable[[Search, Query], SearchResult]
) -> tuple[Search, Query, SearchResult]:
    """Return the arguments and result of `run_search`, for `query` or, if that scores higher, for its negative."""
    result = run_search(search, query)
    if result.acceptance.is_final or result.acceptance.ambiguous or not is_grey(query.frame.image):
        return search, query, result
    model = replace(search.acceptance_model, prior_log_odds=NEGATIVE_PRIOR_LOG_ODDS)
    negative = replace(search, acceptance_model=model), query.invert_frame()
    outcomes = (search, query, result), (*negative, run_search(*negative))
    return max(outcomes, key=lambda outcome: outcome[2].acceptance.confidence)


def is_grey(image: Image) -> bool:
    """Return whether `image` has no colour, apart from compression noise and a small overlay."""
    chroma = np.ptp(image[::SAMPLE_STEP_PX, ::SAMPLE_STEP_PX], axis=2)
    return bool((chroma <= MAX_GREY_CHROMA).mean() >= MIN_GREY_FRACTION)
