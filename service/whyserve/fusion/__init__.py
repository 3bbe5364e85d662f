"""Several maps of one image into one (Borisov et al. 2021)."""
