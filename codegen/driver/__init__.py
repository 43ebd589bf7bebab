"""The pipeline, users' options, projects and the Python API."""
