"""What runs when. Nothing here starts anything."""
