"""The dashboard. It reads run folders and starts workers, and never loads torch."""
