"""A notebook's Markdown and outputs as HTML: what Jupyter would show, or a note that says why not."""
