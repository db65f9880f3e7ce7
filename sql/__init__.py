"""The named queries, installed as `rc_analytics.sql`."""
