"""A module for each command: its `command`, and its own `report_error` if it needs one."""
