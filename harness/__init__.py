"""Run Jupyter notebooks in CI."""
