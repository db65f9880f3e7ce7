"""`rca metrics`."""

import click

from rc_analytics.cli.console import format_option, show


@click.command("metrics")
@format_option()
def command(style: str) -> None:
    """List the metrics, with their options.

    \b
    Example:
      rca metrics --format json
    """
    from rc_analytics.metrics.catalog import describe_metrics
    from rc_analytics.render.metrics import metrics_report

    metrics = describe_metrics()
    show(style, lambda: metrics_report(metrics), lambda: metrics)
