"""The `geoloc export` command."""

from pathlib import Path

import click

from geoloc.cli.options import PATH, output_option, overwrite_option
from geoloc.files import write_atomically
from geoloc.matching.loftr_format_1 import read_matcher
from geoloc.outputs.guard import Output, make_signature_predicate, reserve_outputs
from geoloc.runtime.embedder import read_encoder
from geoloc.runtime.sessions import fold_constants
from geoloc.runtime.weights import PRETRAINED_ENCODER, PRETRAINED_MATCHER


@click.command()
@output_option("--out", "DIR", "The output directory.", required=True)
@click.option("--encoder", type=PATH, metavar="FILE", help="Export this encoder, not the pretrained one.")
@click.option("--matcher-weights", type=PATH, metavar="FILE", help="Export these loftr-aerial weights.")
@overwrite_option
def export(out: Path, encoder: Path | None, matcher_weights: Path | None, overwrite: bool) -> None:
    """Write the encoder and the default matcher as ONNX."""
    networks = read_encoder(encoder or PRETRAINED_ENCODER), read_matcher(matcher_weights or PRETRAINED_MATCHER)
    graphs = {out / f"{name}.onnx": (weights, name) for weights in networks for name in weights.graph_names}
    outputs = [Output(path, "ONNX export", make_signature_predicate(r"\A\x08.*geoloc")) for path in graphs]
    with reserve_outputs(outputs, [weights.path for weights in networks], overwrite):
        for path, (weights, name) in graphs.items():
            write_atomically(path, fold_constants(weights.serialise_model(name, "float")))
            click.echo(path)
