"""Compare DT-NNDR with fixed ratio thresholds, on real multi-date pairs under known homographies.

python bench/dt_nndr.py DIRECTORY [--sites 'chico_*']

DIRECTORY contains SITE/DATE.jpg, with each site's dates aligned.
"""

from collections.abc import Iterator
from fnmatch import fnmatch

import click
import cv2
import numpy as np

from geoloc.arrays import Array, Image, Mask, Matrix
from geoloc.baselines.classical import extract_sift_features
from geoloc.baselines.dt_nndr import NORM_ORDERS, NearestNeighbours, compute_dynamic_threshold, find_nearest_neighbours
from geoloc.baselines.keypoints import FeatureSearch
from geoloc.geometry.homography import apply, build_similarity, build_translation
from geoloc.matching.homography import INLIER_PX
from geoloc.training.data.folder import folder_sites

MAX_SCALE, MAX_PERSPECTIVE = 0.2, 0.1


def sample_homography(side_px: int, rng: np.random.Generator) -> Matrix:
    warp = build_similarity(1 + rng.uniform(-MAX_SCALE, MAX_SCALE), rng.uniform(0, 360))
    warp[2, :2] = rng.uniform(-MAX_PERSPECTIVE, MAX_PERSPECTIVE, 2) / side_px
    return build_translation(side_px / 2, side_px / 2) @ warp @ build_translation(-side_px / 2, -side_px / 2)


def warp_crop(image: Image, crop_to_image: Matrix, side_px: int) -> tuple[Image, Mask]:
    """Return the square crop that `crop_to_image` maps into `image`, and the mask of its pixels that lie inside."""
    size, flags = (side_px, side_px), cv2.WARP_INVERSE_MAP
    crop = cv2.warpPerspective(
        image, crop_to_image, size, flags=flags | cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )
    return crop, cv2.warpPerspective(np.ones(image.shape[:2], np.uint8), crop_to_image, size, flags=flags) > 0


def match_dates(dates: list[Image], rng: np.random.Generator) -> Iterator[tuple[str, NearestNeighbours, Array]]:
    """Warp each earlier image of `dates` and match it to the last.

    Yield the distance's name, the nearest neighbours, and a mask of the correct ones.
    """
    side_px = min(dates[0].shape[:2])
    search = FeatureSearch(extract_sift_features(dates[-1], np.ones(dates[-1].shape[:2], bool)))
    for date in dates[:-1]:
        query_to_site = sample_homography(side_px, rng)
        queries = extract_sift_features(*warp_crop(date, query_to_site, side_px))
        for distance in NORM_ORDERS:
            nearest = find_nearest_neighbours(queries, search, distance)
            truths_px = apply(query_to_site, queries.points_px[nearest.query_indices])
            errors_px = np.linalg.norm(search.features.points_px[nearest.neighbours] - truths_px, axis=1)
            yield distance, nearest, errors_px <= INLIER_PX


def find_best_fixed_threshold(ratios: Array, is_correct: Array, precision: float) -> tuple[float, int]:
    """Return the ratio threshold that keeps the most correct matches at `precision`, and their count."""
    order = ratios.argsort()
    counts = is_correct[order].cumsum()
    is_last_of_tie = np.diff(ratios[order], append=np.inf) > 0
    allowed = np.flatnonzero(is_last_of_tie & (counts >= precision * np.arange(1, len(order) + 1)))
    return (ratios[order[allowed[-1]]], counts[allowed[-1]]) if len(allowed) else (0, 0)


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False))
@click.option("--sites", default="*", help="A pattern for the names of the sites to use.")
def main(directory: str, sites: str) -> None:
    rng = np.random.default_rng(0)
    selected_sites = [site for site in folder_sites(directory, resolution_m=1) if fnmatch(site.name, sites)]
    results = [result for site in selected_sites for result in match_dates(site.load(), rng)]
    if not results:
        raise click.UsageError(f"no site of {directory} matches {sites} and has two dates")
    click.echo(f"{len(results) // len(NORM_ORDERS)} pairs; a match is right within {INLIER_PX:g} px")
    click.echo("distance  matches  right  precision  best fixed threshold  its right matches")
    for distance in NORM_ORDERS:
        pairs = [(nearest, is_correct) for name, nearest, is_correct in results if name == distance]
        kept = np.concatenate(
            [is_correct[nearest.ratios <= compute_dynamic_threshold(nearest)] for nearest, is_correct in pairs]
        )
        precision = kept.sum() / max(len(kept), 1)
        ratios = np.concatenate([nearest.ratios for nearest, _ in pairs])
        threshold, count = find_best_fixed_threshold(
            ratios, np.concatenate([is_correct for _, is_correct in pairs]), precision
        )
        click.echo(f"{distance:8}  {len(kept):7}  {kept.sum():5}  {precision:9.1%}  {threshold:20.3f}  {count:17}")


if __name__ == "__main__":
    main()
