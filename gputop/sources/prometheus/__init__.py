"""A fleet, as a Prometheus server knows it from gputop's exporter or from dcgm-exporter."""

from gputop.sources.prometheus.source import PrometheusSource

__all__ = ["PrometheusSource"]
