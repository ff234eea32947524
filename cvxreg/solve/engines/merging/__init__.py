"""An active-set method for zeros and ties: tied columns are merged, and their duals say where to split them."""
