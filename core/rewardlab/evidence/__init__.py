"""Writing and reading what a run leaves behind: logs, statistics, figures and reports."""
