"""ese-simulate."""

from typing import Any

import click

from kaldi_dbn.cli.tool import kaldi_tool, option


@kaldi_tool(example="ese-simulate --fifo-depth=4 final.ese")
@option("--num-channels", 32, "Channels, which all run the same weights.", minimum=1)
@option(
    "--num-pes", 0, "Processing elements in a channel; 0 for as many as the model is packed for.", minimum=0
)
@option("--fifo-depth", 8, "Inputs that a PE can hold, counting the one in use.", minimum=1)
@option("--clock-mhz", 200.0, "Clock rate.", minimum=0.001)
@option("--memory-gbps", 25.6, "Rate at which weights arrive, in gigabytes per second.", minimum=0.001)
@option("--elementwise-lanes", 16, "Cells that a channel finishes in a cycle.", minimum=1)
@click.argument("ese_in")
def command(ese_in: str, num_pes: int, **others: Any) -> None:
    """Estimate a packed model's speed on ESE's hardware, with a cycle model."""
    from kaldi_dbn.ese.columns import check_num_pes
    from kaldi_dbn.ese.cycles import Hardware, simulate
    from kaldi_dbn.ese.file import read_ese
    from kaldi_dbn.ese.reports import describe_estimate

    check_num_pes(num_pes)
    model = read_ese(ese_in)
    click.echo(describe_estimate(simulate(model, Hardware(num_pes=num_pes or model.num_pes, **others))))
