"""What is computed from a run: statistics, the verdict, figures and the report."""
