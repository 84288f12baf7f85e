"""This goes on the PYTHONPATH of an embedded Ray, so that each of its Pythons loads `sitecustomize`."""
