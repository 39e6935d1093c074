"""The form that starts a run, a sweep or a collection."""
