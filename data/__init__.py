"""Example data, installed as `rc_analytics.data`."""
