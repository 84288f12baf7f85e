"""--cache: reusing a notebook's last pass while nothing that it depends on has changed."""
